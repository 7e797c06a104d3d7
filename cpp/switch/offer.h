// Offering a call to an override, or comparing the two kernels on it. Nothing here depends on the
// op's signature, so it is compiled once.
#pragma once

#include <ATen/Context.h>
#include <c10/core/DefaultDtype.h>
#include <torch/headeronly/version.h>

#include "../support/fork.h"
#include "../support/interrupt.h"
#include "../support/scoped.h"
#include "services.h"

namespace symsum::overrides {

/// The settings in effect. Calls read them with no lock.
inline std::atomic<bool> enabled = false, comparing = false, exact_only = false, winograd = true;
/// Negative unless the user has set it.
inline std::atomic<int64_t> min_elements = -1;

/// The overrides that share a name.
struct Row {
  std::atomic<bool> skipped = false;
  std::atomic<int64_t> taken = 0;
  compare::Record record;
};

/// Which overrides may take this thread's calls. Torch's kernels call other ops, as `mean` does
/// `sum`. One that we declined must still give torch's bits, and one that is skipped is left whole.
enum class Allowed { kAll, kExact, kNone };
inline thread_local Allowed allowed = Allowed::kAll;

/// An override in Rust, and its row.
struct Target {
  SymsumOverride ours;
  Row* row;

  bool is_off() const {
    return !(enabled || comparing) || allowed == Allowed::kNone ||
           (allowed == Allowed::kExact && ours.exact == SYMSUM_EXACTNESS_NEVER);
  }

  /// Whether a call can be declined by its `size` alone. `compare` wants to hear of every call.
  bool is_too_small(const SizeBound& size) const {
    return size.elements() < ours.floor && min_elements < 0 && !comparing;
  }

  /// Whether a call that is declined for its speed would be again, whatever its tensors hold.
  bool is_remembered() const { return ours.chooses_by_shape && min_elements < 0 && !comparing; }

  /// Whether the settings let the short path take a call on so many `elements`. `compare` times
  /// only the calls that are planned.
  bool may_take(int64_t elements) const {
    return enabled && !comparing && !row->skipped && min_elements <= elements &&
           (!exact_only || ours.exact == SYMSUM_EXACTNESS_ALWAYS);
  }

  /// Whether the program gets results that need not be torch's from this override.
  bool may_differ() const {
    return enabled && !comparing && !exact_only && allowed == Allowed::kAll && !row->skipped;
  }

  /// Which overrides may take the calls that torch's kernel makes, once this one has declined.
  Allowed allowed_within() const { return row->skipped ? Allowed::kNone : Allowed::kExact; }

  /// Sets `loses` if the call is declined because torch is as fast, or for its dtype.
  [[gnu::noinline]] Results serve(const Call& call, bool& loses) const {
    const bool exact = exact_only || allowed == Allowed::kExact;
    const Scoped nested(allowed, Allowed::kNone);
    if (comparing) {
      if (auto results = run_both(call, exact)) return std::move(*results);
    } else if (Services services(call, nullptr); !offer(call, exact, services, loses)) {
      return std::move(services.results);
    }
    allowed = allowed_within();
    return call.theirs({});
  }

 private:
  /// Returns why the call is declined, or null once it has run.
  const char* offer(const Call& call, bool exact, Services& services, bool& loses) const {
    if (row->skipped) return "skipped";
    if (exact && ours.exact == SYMSUM_EXACTNESS_NEVER) return "not exact";
    // The tracer turns itself off inside each op that it records. Others, such as `convolution`,
    // it knows only by the ops that torch's kernel goes on to call.
    if (c10::impl::tls_is_dispatch_key_included(Key::Tracer)) return "being traced";
    const int threads = at::get_num_threads();
    if (forks::pool_in_doubt && threads > 1) return "forked before symsum was imported";
    const SymsumCall described{call.arguments.data(),
                               call.arguments.size(),
                               call.outs,
                               call.in_place,
                               exact,
                               winograd,
                               at::hasMKLDNN() && at::globalContext().userEnabledMkldnn(),
                               min_elements,
                               code_of(c10::get_default_dtype_as_scalartype()),
                               {TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR},
                               static_cast<uint32_t>(threads),
                               abi::threads(),
                               Services::table(),
                               &services};
    const Scoped muted(interrupt::muted, true);
    const char* declined = nullptr;
    const SymsumStatus status = symsum_override(ours.handle, &described, &declined, &loses);
    if (declined) return declined;
    if (services.raised) std::rethrow_exception(services.raised);
    abi::check(ours.name, status);
    services.finish();
    row->taken.fetch_add(1, std::memory_order_relaxed);
    return nullptr;
  }

  [[gnu::cold]] std::optional<Results> run_both(const Call& call, bool exact) const {
    const auto trial = [&](StandIn stand_in) -> compare::Trial {
      Services services(call, stand_in);
      try {
        bool loses = false;
        const char* why = offer(call, exact, services, loses);
        return {services.results, why ? explained(why, call) : ""};
      } catch (const abi::InternalError&) {
        throw;
      } catch (const c10::Error&) {
        // The program gets torch's results, so it need not fail for want of room for ours.
        return {{}, "bad arguments, or no memory"};
      }
    };
    return row->record.run(trial, call.theirs, call.in_place,
                           !exact && ours.exact != SYMSUM_EXACTNESS_ALWAYS);
  }

  /// A decline for a dtype names those of the call's tensors.
  static std::string explained(const std::string& why, const Call& call) {
    std::vector<std::string> names;
    for (const SymsumArgument& argument : call.arguments) {
      if (why != "dtype" || argument.kind != SYMSUM_KIND_TENSOR) continue;
      const auto dtype = static_cast<c10::TensorImpl*>(argument.operand.handle)->dtype();
      const std::string name(c10::getDtypeNames(dtype.toScalarType()).first);
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
    return names.empty() ? why : why + " " + c10::Join(", ", names);
  }
};

}  // namespace symsum::overrides
