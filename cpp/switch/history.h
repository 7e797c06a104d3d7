// Whose settings rule, when blocks of several threads overlap.
#pragma once

#include <symsum/accelerate.h>

#include <algorithm>
#include <vector>

namespace symsum::overrides {

/// The calls that have set the switch, oldest first. The last one rules.
///
/// A call may then be opened as a block, as by Python's `with`. When a block closes it leaves the
/// history, with the plain calls that followed it, and so what ruled before it comes back, unless
/// a newer block is still open.
class History {
 public:
  Acceleration ruling() const {
    return calls_.empty() ? Acceleration{.enabled = false} : calls_.back().settings;
  }

  /// Returns a number that names the call.
  int64_t add(const Acceleration& settings) {
    if (calls_.size() >= kRemembered) {
      // A plain call that another follows could rule again only if that one were opened.
      const auto both_plain = [](const Call& a, const Call& b) { return !a.open && !b.open; };
      const auto oldest = std::ranges::adjacent_find(calls_, both_plain);
      if (oldest != calls_.end()) calls_.erase(oldest);
    }
    calls_.push_back({++last_, settings});
    return last_;
  }

  /// The call is made again if it has left the history, as when another thread closed a block.
  void open(int64_t call, const Acceleration& settings) {
    if (find(call) == calls_.end()) calls_.push_back({call, settings});
    find(call)->open = true;
  }

  void close(int64_t call) {
    const auto block = find(call);
    if (block == calls_.end()) return;
    calls_.erase(block, std::ranges::find(block + 1, calls_.end(), true, &Call::open));
  }

 private:
  /// Far more calls than threads could make between one call and its opening.
  static constexpr size_t kRemembered = 256;

  struct Call {
    int64_t number;
    Acceleration settings;
    bool open = false;
  };

  std::vector<Call>::iterator find(int64_t call) {
    return std::ranges::find(calls_, call, &Call::number);
  }

  std::vector<Call> calls_;
  int64_t last_ = 0;
};

}  // namespace symsum::overrides
