"""The ablation, and the papers' experiments on our data: python -m benchmarks.papers [STUDY...]"""

import sys
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from PIL import Image
from sklearn.manifold import SpectralEmbedding
from sklearn.metrics import pairwise_distances_argmin
from sklearn.model_selection import GridSearchCV, StratifiedKFold

import pyindex
from benchmarks.accuracy import built, report
from benchmarks.protocols import data_folder, items, percent, rank_one, splits
from benchmarks.timing import once
from pyindex import regions, spd
from pyindex.estimators import (
    AreaVote,
    LieLPP,
    MHTClassifier,
    QueryDrivenClassifier,
    SubspaceClassifier,
    neighbourhood_preserving_ratio,
)

AS_PRINTED = {"supervised": False, "centre": False, "ridge": 0}
IN_COLOUR = {"lfw-5", "eth-4", "eth-category"}


def described(files, preset, colour=False):
    return np.array([regions.covariances(file, preset, colour=colour) for file in files])


def log_rows(stack, lie_lpp=None):
    """Return each sample's packed logs as one row, after a fitted reduction if there is one."""
    logs = lie_lpp.transform_logs(stack) if lie_lpp else spd.logm(stack)
    return spd.pack(logs).reshape(len(stack), -1)


def projected(model, dimension, known, points):
    """Project `points` by PCA or LPP, which are fitted to `known` and use no labels."""
    return SubspaceClassifier(model, dimension).fit(known, np.zeros(len(known))).project(points)


def coordinates(points):
    """Return points with the same dot products, in as many dimensions as there are points."""
    gram = points @ points.T
    return np.linalg.cholesky(gram + 1e-5 * gram.diagonal().mean() * np.eye(len(gram)))


def labelled(split):
    """Return the integer labels of the split's gallery, and those of its probes."""
    return (
        np.searchsorted(split.identities, [s.identity for s in side])
        for side in (split.gallery, split.probes)
    )


def nearest_neighbour_accuracy(gallery, labels, probes, truth):
    rows = pairwise_distances_argmin(probes.astype(float), gallery.astype(float))
    return percent(labels[rows] == truth)


def ablation():
    """Measure what each stage adds, with one preset per protocol and Lie-LPP keeping 70% of D."""
    for protocol, preset in (
        ("orl-2", "aligned"),
        ("yaleb-2", "aligned"),
        ("lfw-5", "aligned"),
        ("kth-5", "texture"),
        ("eth-4", "object"),
        ("eth-category", "object"),
    ):
        rows = []
        for split in splits(protocol):
            split = replace(split, probes=split.probes[:: 1 + len(split.probes) // 1200])
            labels, truth = labelled(split)
            gallery, probes = (
                described(items(side), preset, protocol in IN_COLOUR)
                for side in (split.gallery, split.probes)
            )
            printed, ours = LieLPP(0.7, **AS_PRINTED).fit(gallery), LieLPP(0.7).fit(gallery, labels)
            row = {
                name: nearest_neighbour_accuracy(
                    log_rows(gallery, lie_lpp), labels, log_rows(probes, lie_lpp), truth
                )
                for name, lie_lpp in (("nearest", None), ("as printed", printed), ("ours", ours))
            }
            for name, options in (
                ("subspace alone", {"keep": 1, "height": 0}),
                ("+ subspace", {"keep": 0.7, "height": 0}),
                ("+ MHT", {"keep": 0.7}),
            ):
                with built(split.gallery, features=preset, mirror=False, **options) as index:
                    answers = index.identify_many(items(split.probes))
                    row[name] = rank_one(answers, split.probes)
            row["local"] = percent(answer.local for answer in answers)
            flat = np.vstack([log_rows(side, ours) for side in (gallery, probes)]).astype(float)
            points = coordinates(flat) if flat.shape[1] > len(flat) else flat
            local = QueryDrivenClassifier().fit(points[: len(labels)], labels)
            row["l-LDA"] = 100 * local.score(points[len(labels) :][::4], truth[::4])
            rows.append(row)
        report(f"{protocol}, {preset}", rows)


def small_pixels(files, side):
    images = (
        Image.open(file).convert("L").resize((side, side), Image.Resampling.BILINEAR)
        for file in files
    )
    return np.array([np.asarray(image, np.float32).ravel() / 255 for image in images])


def all_samples(protocol):
    """Return the files and labels of a protocol's gallery and probes together."""
    split = splits(protocol)[0]
    return items(split.gallery + split.probes), np.concatenate(list(labelled(split)))


def gallery_mask(labels, counts, seed):
    """Choose `counts` samples of each identity at random: a number, or a share of them."""
    order, mask = np.random.default_rng(seed).permutation(len(labels)), np.zeros(len(labels), bool)
    for label in set(labels):
        own = order[labels[order] == label]
        mask[own[: counts if counts >= 1 else round(counts * len(own))]] = True
    return mask


def yale():
    """Repeat Li and Lu's tables 3 and 5: 32x32 intensities, and their 5x5 patches' covariance."""
    files, labels = all_samples("yaleb-2")
    pixels, stack = small_pixels(files, 32), described(files, "patches")
    logs = log_rows(stack)
    for count in (2, 3, 4, 5):
        rows = []
        for seed in range(5):
            known = gallery_mask(labels, count, seed)
            printed = log_rows(stack, LieLPP(15, **AS_PRINTED).fit(stack[known]))
            ours = log_rows(stack, LieLPP(15).fit(stack[known], labels[known]))
            spaces = {
                "PCA": projected("pca", 64, pixels[known], pixels),
                "LPP": projected("lpp", 64, pixels[known], pixels),
                "no reduction": logs,
                "Lie-LPP as printed": printed,
                "ours": ours,
            }
            rows.append(
                {
                    n: nearest_neighbour_accuracy(
                        x[known], labels[known], x[~known], labels[~known]
                    )
                    for n, x in spaces.items()
                }
            )
        report(f"table 3, {count} enrolled", rows)
    for size in (2, 4, 6, 8):
        reduced = {
            "Lie-LPP as printed": (logs, log_rows(logs, LieLPP(size, **AS_PRINTED).fit(logs))),
            "centred": (logs, log_rows(logs, LieLPP(size).fit(logs))),
            "LPP": (pixels, projected("lpp", size * size, pixels, pixels)),
        }
        ratios = {
            f"{n} K={k}": 100 * neighbourhood_preserving_ratio(*pair, k)
            for n, pair in reduced.items()
            for k in (10, 40, 70)
        }
        report(f"table 5, d={size}", [ratios])


def slides():
    """Compare the MHT with global models, as Zhu Li does, each tuned by cross-validation."""
    (yale_files, yale_labels), (orl_files, orl_labels) = (
        all_samples("yaleb-2"),
        all_samples("orl-1"),
    )
    eth_files, categories = all_samples("eth-category")
    sets = {
        "mixed faces": (
            small_pixels(yale_files + orl_files, 20),
            np.append(yale_labels, orl_labels + 38),
        ),
        "ETH-80 categories": (log_rows(described(eth_files, "outline")), categories),
    }
    for (name, (points, labels)), share in product(sets.items(), (0.4, 0.7)):
        rows = []
        for seed in range(3):
            known, row = gallery_mask(labels, share, seed), {}
            models = {
                model.upper(): GridSearchCV(
                    SubspaceClassifier(model),
                    {
                        "n_components": [32, 128],
                        "shrinkage": [0.03] if model == "pca" else [0.01, 0.3],
                    },
                    cv=StratifiedKFold(3, shuffle=True, random_state=0),
                )
                for model in ("pca", "lda", "lpp")
            }
            for title, model in (
                models | {"root": MHTClassifier(height=0), "MHT": MHTClassifier()}
            ).items():
                row[title] = 100 * model.fit(points[known], labels[known]).score(
                    points[~known], labels[~known]
                )
            row["local"] = percent(
                model.answering_nodes(points[~known]) < len(model.mht_.nodes) - 1
            )
            rows.append(row)
        report(f"{name}, {share:.0%}", rows)
    pixels, known = small_pixels(orl_files, 24), gallery_mask(orl_labels, 7, 0)
    models = {f"l-{m.upper()}": QueryDrivenClassifier(m) for m in ("pca", "lda", "lpp")} | {
        "vote of l-LDA": AreaVote()
    }
    report(
        "ORL, three left out",
        [
            {
                n: 100
                * m.fit(pixels[known], orl_labels[known]).score(pixels[~known], orl_labels[~known])
                for n, m in models.items()
            }
        ],
    )


def mht():
    """Compare the default index with its root alone, on a protocol where local models answer."""
    (split,) = splits("omniglot-10")
    probes = split.probes[:: 1 + len(split.probes) // 5000]
    with built(split.gallery) as index:
        answers = index.identify_many(items(probes))
        row = {"MHT": rank_one(answers, probes), "local": percent(a.local for a in answers)}
        index.refit(height=0)
        report(
            "omniglot-10", [row | {"root": rank_one(index.identify_many(items(probes)), probes)}]
        )


def leave_one_out(parts, labels):
    """Rank-1 under the median Hausdorff distance, each sequence against all the others."""
    distances = np.full((len(parts), len(parts)), np.inf)
    for i, j in zip(*np.triu_indices(len(parts), 1), strict=True):
        distances[i, j] = distances[j, i] = spd.median_hausdorff(parts[i], parts[j])
    return percent(labels[distances.argmin(axis=1)] == labels)


def window_study(title, sequences, labels, sizes):
    """Compare reductions of windows. They use no labels, so the left-out label cannot leak."""
    scale = np.sqrt(np.mean([frames.var(axis=0).mean() for frames in sequences]))
    seconds, logs = once(
        lambda: [spd.window_logs(frames / scale, 20, 10, 1e-3) for frames in sequences]
    )
    some = np.vstack(logs)[:: 1 + sum(map(len, logs)) // 2000]
    report(f"{title}, logs", [{"s": seconds, "windows": sum(map(len, logs))}])

    def run(size, metric, options):
        parts = logs
        if size:
            lie_lpp = LieLPP(size, **options).fit(some)
            parts = [log_rows(each, lie_lpp) for each in logs]
        if metric == "Euclidean":
            parts = [spd.pack(spd.expm(spd.unpack(each))) for each in parts]
        return leave_one_out(parts, labels)

    forms = [(0, "none", {})] + [
        (s, *form) for s in sizes for form in (("as printed", AS_PRINTED), ("centred", {}))
    ]
    for (size, form, options), metric in product(forms, ("log-Euclidean", "Euclidean")):
        seconds, accuracy = once(partial(run, size, metric, options))
        report(f"  d={size or 'D'} {form}", [{metric: accuracy, "s": seconds}])


def motion():
    """Repeat Li and Lu's tables 1 and 2, on motion capture."""
    files, labels = all_samples("hdm05-1")
    window_study(
        "HDM05", [pyindex.motion.read(file).frames for file in files], labels, (10, 15, 20)
    )
    files = sorted((data_folder() / "cmu/joints").glob("*/*.npy"))
    sequences, labels = (
        list(map(np.load, files)),
        np.unique([f.parent.name for f in files], return_inverse=True)[1],
    )
    window_study("CMU", sequences, labels, (3,))
    frames, cuts = (
        np.vstack([s[::5] for s in sequences]),
        np.cumsum([len(s[::5]) for s in sequences])[:-1],
    )
    spaces = {
        "PCA": lambda: projected("pca", 9, frames, frames),
        "LPP": lambda: projected("lpp", 9, frames, frames),
        "Laplacian eigenmaps": lambda: SpectralEmbedding(9, random_state=0).fit_transform(frames),
    }
    for name, embed in spaces.items():
        seconds, accuracy = once(lambda embed=embed: leave_one_out(np.split(embed(), cuts), labels))
        report("  frames, 9 dimensions", [{name: accuracy, "s": seconds}])
    for features in ("auto", "windows"):
        samples, errors = [pyindex.Sample(file, file.parent.name) for file in files], 0
        for left_out in samples:
            with built(
                [s for s in samples if s is not left_out], kind="sequence", features=features
            ) as index:
                errors += index.identify(left_out.item).matches[0].identity != left_out.identity
        report(f"  the index, {features}", [{f"errors of {len(samples)}": errors}])


STUDIES = {study.__name__: study for study in (ablation, yale, slides, mht, motion)}

if __name__ == "__main__":
    for argument in sys.argv[1:] or STUDIES:
        STUDIES[argument]()
