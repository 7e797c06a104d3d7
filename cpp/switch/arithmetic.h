// The overrides of arithmetic, for the broadcasts on which torch's inner loop is short.
#pragma once

#include "thresholds.h"

namespace symsum::overrides {

template <SymsumArithmetic operation>
Outcome arithmetic(Attempt& call, const Tensor& a, const Tensor& b) {
  if (call.is_small(broadcast_elements({&a, &b}))) return kSmall;
  // Torch casts one operand first, as in `x * mask`, and that may be ours.
  if (a.dtype() != b.dtype()) return open(kDtype);
  if (a.dtype() != at::kFloat && a.dtype() != at::kDouble) return kDtype;
  if (a.dim() == 0 || b.dim() == 0 || !call.reaches(arithmetic_threshold(a, b)))
    return kTorchIsFast;
  const Tensor out = call.result({&a, &b}, a.scalar_type());
  run(symsum_arithmetic(abi::in(a), operation, abi::in(b), call.target(out), call.threads()));
  return out;
}

template <SymsumArithmetic operation>
Outcome scaled(Attempt& call, const Tensor& a, const Tensor& b, const at::Scalar& alpha) {
  if (alpha.isBoolean() || alpha.isComplex() || !alpha.equal(1)) return kArguments;
  return arithmetic<operation>(call, a, b);
}

}  // namespace symsum::overrides
