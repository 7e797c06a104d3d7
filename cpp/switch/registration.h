// Putting an adapter in the place of torch's kernel.
#pragma once

#include <sstream>

#include "adapter.h"

namespace symsum::overrides {

/// Whether anything but torch itself has registered a kernel that a dense CPU tensor could reach.
inline bool belongs_to_another(const c10::OperatorHandle& op) {
  std::istringstream registrations(op.dumpState());
  for (std::string line; std::getline(registrations, line);) {
    const auto has = [&](const char* text) { return line.find(text) != std::string::npos; };
    const auto keys = {"CPU",           "AutogradCPU",     "AutocastCPU", "Autograd[alias]",
                       "BackendSelect", "ADInplaceOrView", "Composite"};
    const bool reached = std::ranges::any_of(keys, [&](auto key) { return line.starts_with(key); });
    if (reached && !has("aten/src/ATen/") && !has("/torch/csrc/")) return true;
  }
  return false;
}

/// An overload of ATen's that has an override.
struct Overload {
  const char *op, *variant;
  /// Where torch has its kernel. Ours takes its place at the same key, so that whatever ranks above
  /// torch's, now or later, ranks above ours.
  Key key;
  Target* target;
  torch::CppFunction (*adapter)();

  template <class Op, typename Op::schema* theirs>
  static constexpr Overload of(Key key) {
    using Own = Adapter<Op, theirs>;
    return {Op::name, Op::overload_name, key, &Own::target,
            [] { return torch::CppFunction(TORCH_FN(Own::call)); }};
  }

  /// Such as "sum.dim_IntList".
  std::string name() const {
    return c10::str(op + std::strlen("aten::"), *variant ? "." : "", variant);
  }

  /// Returns why it cannot, or null once it has taken the place of torch's kernel.
  ///
  /// This writes a table that other threads may be reading. That is harmless only because neither
  /// torch's kernels nor ours have any state, so that a torn entry is still a whole one.
  const char* install(torch::Library& library) const {
    const auto found = c10::Dispatcher::singleton().findOp({op, variant});
    if (!found || !found->hasKernelForDispatchKey(key)) return "this torch has no such kernel";
    if (belongs_to_another(*found)) return "another library overrides it";
    // Autograd, checkpoints and export see the parts of an op that torch decomposes. It never does
    // so on the CPU if the op has a kernel for that.
    if (key != Key::CPU && found->hasKernelForDispatchKey(Key::CompositeImplicitAutograd)) {
      return "this torch composes it of other ops";
    }
    library.impl(name().c_str(), torch::dispatch(key, adapter()));
    return nullptr;
  }
};

}  // namespace symsum::overrides
