// The switch, for libtorch: torch's own CPU ops run on symsum's kernels wherever those are faster.
// docs/switch.md has the ops and the contract.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace symsum {

/// The settings of the switch.
struct Acceleration {
  bool enabled = true;
  /// Ops to leave alone, such as "sum"; and "memory", to leave the memory pool out.
  std::vector<std::string> skip = {};
  /// Replaces every threshold of size.
  std::optional<int64_t> min_elements = std::nullopt;
  /// Whether to take only the ops whose results are torch's, bit for bit.
  bool exact = false;
};

/// Sets the switch at once, for the whole process, and returns the settings that it had. Throws
/// `c10::ValueError`, and changes nothing, on an unknown name or a negative size.
Acceleration accelerate(const Acceleration& settings = {});

bool is_accelerated();

/// Gives all of the memory pool's idle memory back to the system.
void empty_cache();

/// Sets the switch until the end of a scope. Of several that are alive, the newest rules.
class AccelerateGuard {
 public:
  explicit AccelerateGuard(const Acceleration& settings = {});
  AccelerateGuard(const AccelerateGuard&) = delete;
  AccelerateGuard& operator=(const AccelerateGuard&) = delete;
  ~AccelerateGuard();

 private:
  int64_t call_;
};

}  // namespace symsum
#pragma GCC visibility pop
