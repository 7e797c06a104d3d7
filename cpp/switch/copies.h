// The override of `copy_`, where casts and changes of layout arrive.
#pragma once

#include "thresholds.h"

namespace symsum::overrides {

inline Outcome copy(Attempt& call, Tensor& to, const Tensor& from, bool /*non_blocking*/) {
  if (call.is_small(to.numel())) return kSmall;
  const bool suits =
      from.dtype() == to.dtype() || from.dtype() == at::kBool || to.dtype() == at::kBool;
  if (!suits || !has_kernels(from) || !has_kernels(to)) return kDtype;
  if (from.sizes() != to.sizes()) return kArguments;
  if (!call.reaches(copy_threshold(to, from))) return kTorchIsFast;
  const Tensor out = call.writable(to);
  run(symsum_copy(abi::in(from), abi::out(out), call.threads()));
  return out;
}

}  // namespace symsum::overrides
