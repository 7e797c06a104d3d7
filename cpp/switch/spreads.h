// The overrides of variances, deviations and norms.
#pragma once

#include "reductions.h"

namespace symsum::overrides {

using Correction = const std::optional<at::Scalar>&;

/// Of a fresh result.
inline bool is_all_finite(const Tensor& x) {
  return AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "finite", [&] {
    const auto* first = x.const_data_ptr<scalar_t>();
    return std::all_of(first, first + x.numel(), [](double each) { return std::isfinite(each); });
  });
}

[[gnu::noinline]] inline Outcome variance(Attempt& call, const Tensor& x, Dims dims,
                                          Correction correction, bool keepdim, bool root,
                                          bool with_mean) {
  if (call.is_small(x.numel())) return kSmall;
  if (!abi::is_float(x.scalar_type())) return kDtype;
  const Over over(x, dims, keepdim);
  const SymsumSpread spread{correction ? correction->toDouble() : 1, root};
  // With too few terms, torch warns.
  if (!(over.terms() > spread.correction)) return kArguments;
  const Tensor out = call.result(over.sizes, x.scalar_type());
  const Tensor mean = with_mean ? call.result(over.sizes, x.scalar_type()) : Tensor();
  run(symsum_variance(abi::in(x), over.dims.data(), over.dims.size(), spread, call.target(out),
                      call.target(mean), call.threads()));
  // Whether an infinite term, or a square that overflows, gives NaN depends on the order of terms.
  if ((with_mean || x.dtype() == at::kDouble) && !is_all_finite(out)) return kNotFinite;
  return {out, mean};
}

template <bool root>
Outcome spread(Attempt& call, const Tensor& x, Dims dims, Correction correction, bool keepdim) {
  return variance(call, x, dims, correction, keepdim, root, false);
}

template <bool root>
Outcomes<2> spread_and_mean(Attempt& call, const Tensor& x, Dims dims, Correction correction,
                            bool keepdim) {
  return variance(call, x, dims, correction, keepdim, root, true);
}

inline Outcome norm(Attempt& call, const Tensor& x, const at::Scalar& order, Dims dims,
                    bool keepdim, Dtype dtype) {
  if (call.is_small(x.numel())) return kSmall;
  if (!abi::is_float(x.scalar_type()) || dtype.value_or(x.scalar_type()) != x.dtype())
    return kDtype;
  const double p = order.isComplex() ? 0 : order.toDouble();
  const Over over(x, dims, keepdim);
  // Torch takes the magnitude of a lone term, which cannot overflow.
  if ((p != 1 && p != 2 && p != INFINITY) || over.terms() == 1) return kArguments;
  if (!call.reaches(norm_threshold(over.pattern(), p))) return kTorchIsFast;
  const SymsumNorm kind = p == 1   ? SYMSUM_NORM_ONE
                          : p == 2 ? SYMSUM_NORM_TWO
                                   : SYMSUM_NORM_INFINITY;
  const Tensor out = call.result(over.sizes, x.scalar_type());
  run(symsum_norm(abi::in(x), over.dims.data(), over.dims.size(), kind, call.target(out),
                  call.threads()));
  return out;
}

}  // namespace symsum::overrides
