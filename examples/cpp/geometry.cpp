// Computes the distance and the mean of two SPD matrices, and the angle between two planes.
#include <cstdio>

#include <pyindex/grassmann.hpp>
#include <pyindex/spd.hpp>

int main() {
  using namespace pyindex;

  // These two 2 x 2 matrices have the same eigenvectors, and the eigenvalues (9, 1) and (1, 9).
  const double matrices[] = {5, 4, 4, 5, 5, -4, -4, 5};
  double buffer[8];
  const Stack<double> logs{buffer, 2, 2, 2};
  spd::Fault faults[2];
  spd::log({matrices, 2, 2, 2}, logs, faults, /*threads=*/1);
  if (faults[0] != spd::Fault::none || faults[1] != spd::Fault::none) {
    std::fputs("A matrix is not positive definite.\n", stderr);
    return 1;
  }

  // The distance is sqrt(2) log 9, and the mean is 3 I.
  const double weights[] = {0.5, 0.5};
  const Matrix mean = spd::mean(logs, weights);
  std::printf("distance %.6f\n", spd::distance(logs[0], logs[1]));
  std::printf("trace of the mean %.6f\n", mean.trace());

  // These two planes share the x axis, and meet at the angle acos(0.6).
  const Matrix level{{1, 0}, {0, 1}, {0, 0}};
  const Matrix tilted{{1, 0}, {0, 0.6}, {0, 0.8}};
  const Eigen::VectorXd angles = grassmann::principal_angles(level, tilted);
  std::printf("largest angle %.6f\n", angles.maxCoeff());
}
