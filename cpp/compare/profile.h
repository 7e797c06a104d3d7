// Where a compared program's time goes, outside the calls that the switch takes.
//
// `torch.profiler` would keep every event of a long run, and the program may be using it itself.
#pragma once

#include <ATen/record_function.h>
#include <sys/resource.h>

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

namespace symsum::compare {

/// Seconds, page faults, and times that a thread lost its core: so far, or between two readings.
struct Cost {
  double seconds = 0;
  int64_t faults = 0, preemptions = 0;

  static Cost now(bool with_counts = true) {
    rusage usage{};
    if (with_counts) getrusage(RUSAGE_SELF, &usage);
    const auto time = std::chrono::steady_clock::now().time_since_epoch();
    return {std::chrono::duration<double>(time).count(), usage.ru_minflt, usage.ru_nivcsw};
  }
  Cost operator-(Cost other) const {
    return {seconds - other.seconds, faults - other.faults, preemptions - other.preemptions};
  }
  Cost operator+(Cost other) const {
    return {seconds + other.seconds, faults + other.faults, preemptions + other.preemptions};
  }
};

/// An op that is running.
struct Frame : at::ObserverContext {
  static inline thread_local Frame* current = nullptr;

  Frame* caller = current;
  /// Counting faults takes a system call, so only the outermost op does.
  Cost start = Cost::now(!caller);
  /// What comparing has added, here and in the ops that this one called.
  Cost added;
  /// The time of those ops.
  double seconds_elsewhere = 0;
  bool taken = false;
  /// Why the switch left it to torch, if it was asked.
  std::string declined;
};

class Profile {
 public:
  /// The whole time, faults and preemptions in torch's ops; and an op, a reason, calls and seconds
  /// for the rest.
  using Report = std::tuple<double, int64_t, int64_t, std::vector<std::string>,
                            std::vector<std::string>, std::vector<int64_t>, std::vector<double>>;

  /// It is never freed, since other threads may run ops while the process exits.
  static Profile& get() {
    static Profile& profile = *new Profile;
    return profile;
  }

  void watch(bool on) {
    if (handle_) at::removeCallback(*std::exchange(handle_, std::nullopt));
    is_watching_ = on;
    if (!on) return;
    handle_ = at::addGlobalCallback(
        at::RecordFunctionCallback(enter, leave).scopes({at::RecordScope::FUNCTION}));
  }

  /// Stops, and starts an empty record. It is for a forked child, which may have inherited the lock
  /// held and the map half changed, so it neither uses nor frees them.
  void start_afresh() {
    std::construct_at(&mutex_), std::construct_at(&rest_);
    whole_ = {}, is_watching_ = false;
  }

  /// All that was recorded since the last time.
  Report take() {
    const std::lock_guard lock(mutex_);
    Report report;
    auto& [all_seconds, faults, preemptions, ops, reasons, calls, seconds] = report;
    all_seconds = whole_.seconds, faults = whole_.faults, preemptions = whole_.preemptions;
    for (const auto& [key, tally] : std::exchange(rest_, {})) {
      ops.push_back(key.first), reasons.push_back(key.second);
      calls.push_back(tally.first), seconds.push_back(tally.second);
    }
    whole_ = {};
    return report;
  }

 private:
  static std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& op) {
    // Autograd's engine reports each node in this scope too, and may end it on another thread.
    if (!get().is_watching_ || !op.operator_name()) return nullptr;
    return std::unique_ptr<Frame>(Frame::current = new Frame);
  }

  static void leave(const at::RecordFunction& op, at::ObserverContext* context) {
    const auto* frame = static_cast<Frame*>(context);
    if (!frame || frame != Frame::current) return;
    Frame* caller = Frame::current = frame->caller;
    const Cost own = Cost::now(!caller) - frame->start - frame->added;
    if (caller) {
      caller->added = caller->added + frame->added;
      caller->seconds_elsewhere += own.seconds;
    }
    const std::lock_guard lock(get().mutex_);
    if (!caller) get().whole_ = get().whole_ + own;
    if (frame->taken) return;
    auto& [calls, seconds] = get().rest_[{op.name(), frame->declined}];
    calls += 1, seconds += own.seconds - frame->seconds_elsewhere;
  }

  std::optional<at::CallbackHandle> handle_;
  std::atomic<bool> is_watching_ = false;
  std::mutex mutex_;
  Cost whole_;
  std::map<std::pair<std::string, std::string>, std::pair<int64_t, double>> rest_;
};

}  // namespace symsum::compare
