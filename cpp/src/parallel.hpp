// Plain threads that live for one call: nothing is left running to break a later fork().
#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "pyindex/types.hpp"

namespace pyindex {

/// Call `work(begin, end)` over [0, count) in chunks of `grain`, on at most `threads` threads.
/// A chunk should outlast the start of a thread, about 50 microseconds.
template <class Work> void parallel_for(Index count, Index grain, int threads, const Work &work) {
  std::atomic<Index> next{0};
  const auto drain = [&] {
    for (Index begin; (begin = next.fetch_add(grain)) < count;)
      work(begin, std::min(begin + grain, count));
  };
  std::vector<std::future<void>> workers;
  for (Index t = 1; t < std::min<Index>(threads, count / grain); ++t)
    workers.push_back(std::async(std::launch::async, drain));
  drain();
  for (auto &worker : workers)
    worker.get();
}

/// Returns how many items of about `operations` multiply-adds each make one chunk. Larger chunks
/// repay the start of a thread better, but leave small batches on one thread (`benchmarks.speed
/// scaling`). Callers scale `operations` up for work that waits on memory.
constexpr Index grain_for(Index operations) {
  return 1 + 2'000'000 / (operations + 1);
}

} // namespace pyindex
