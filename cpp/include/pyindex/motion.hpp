// The two inner loops of reading a motion capture: numbers from text, and joints from angles.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pyindex::motion {

// A text, split into its numbers and everything else.
struct Scanned {
  std::vector<double> numbers;
  // The lines with '#' for each number and a space after each other word. It has no other white
  // space, no comments (from '#' on) and no blank lines, and each line ends in '\n'.
  std::string outline;
};

// With `labelled`, a line's first word is a label even if it looks like a number, and a number
// alone on its line is a frame's heading, which becomes an empty line of the outline.
Scanned scan(std::string_view text, bool labelled);

// A joint starts at `offset` in its parent's axes, and its own axes are the columns of `basis`.
// Its channels shift it along those axes and then turn it. It ends at `tip`, in the turned axes.
struct Joint {
  double offset[3];
  double basis[3][3];
  double tip[3];
  int parent;   // An earlier joint, or -1.
  int shift[3]; // The column of the shift along each axis, or -1.
  int turn[3];  // The columns of up to three angles, outermost first, and then -1.
  int axis[3];  // The axis of each angle: 0, 1 or 2.
};

// Forward kinematics for one frame of `values`, whose angles are in units of `angle` radians.
// It writes each joint's end to `positions` (count x 3), and its axes to `axes` (count x 3 x 3).
void pose(const Joint *joints, int count, const double *values, double angle, double *positions,
          double *axes);

} // namespace pyindex::motion
