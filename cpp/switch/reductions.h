// The overrides of `sum`, `mean`, `count_nonzero`, `any` and `all`.
#pragma once

#include "thresholds.h"

namespace symsum::overrides {

using reduce::Dims, reduce::Dtype, reduce::Reduced;

/// The axes of a reduction, and the shape of its results. Throws on bad dims.
struct Over {
  [[gnu::noinline]] Over(const Tensor& x, Dims given, bool keepdim)
      : x(x),
        dims(given.value_or(at::IntArrayRef())),
        reduced(reduce::reduced_axes("reduce", x, dims)) {
    for (int64_t axis = 0; axis < x.dim(); ++axis) {
      if (!reduced[axis] || keepdim) sizes.push_back(reduced[axis] ? 1 : x.sizes()[axis]);
    }
  }

  int64_t terms() const { return x.numel() / c10::multiply_integers(sizes); }
  [[gnu::noinline]] Pattern pattern() const { return {x, reduced}; }

  const Tensor& x;
  at::IntArrayRef dims;
  Reduced reduced;
  at::DimVector sizes;
};

inline Tensor run_reduction(Attempt& call, decltype(symsum_sum) kernel, const Tensor& x,
                            const Over& over, at::ScalarType dtype) {
  Tensor out = call.result(over.sizes, dtype);
  run(kernel(abi::in(x), over.dims.data(), over.dims.size(), call.target(out), call.threads()));
  return out;
}

inline Tensor count(Attempt& call, const Tensor& x, const Over& over) {
  if (!over.sizes.empty()) return run_reduction(call, symsum_count_nonzero, x, over, at::kLong);
  Tensor out = call.result(at::IntArrayRef(), at::kLong);
  *out.mutable_data_ptr<int64_t>() = abi::count("count", x, abi::kNonZero, call.threads());
  return out;
}

template <bool mean>
Outcome sum(Attempt& call, const Tensor& x, Dims dims, bool keepdim, Dtype dtype) {
  if (call.is_small(x.numel())) return kSmall;
  const at::ScalarType from = x.scalar_type();
  const at::ScalarType natural = mean || abi::is_float(from) ? from : at::kLong;
  const auto to = dtype.value_or(!mean && call.out() ? call.out()->scalar_type() : natural);
  if (!reduce::sums_directly(from, to) || (mean && !abi::is_float(to))) return kDtype;
  const Over over(x, dims, keepdim);
  const int64_t threshold =
      mean ? mean_threshold(over.pattern(), x, to) : sum_threshold(over.pattern(), from, to);
  if (!call.reaches(threshold)) return kTorchIsFast;
  if (from == at::kBool && to == at::kLong) return count(call, x, over);
  return run_reduction(call, mean ? symsum_mean : symsum_sum, x, over, to);
}

inline Outcome count_nonzero(Attempt& call, const Tensor& x, at::IntArrayRef dims) {
  if (call.is_small(x.numel())) return kSmall;
  if (!has_kernels(x)) return kDtype;
  const Over over(x, dims, /*keepdim=*/false);
  if (!call.reaches(count_threshold(over.pattern()))) return kTorchIsFast;
  return count(call, x, over);
}

template <auto kernel>
Outcome test_dims(Attempt& call, const Tensor& x, Dims dims, bool keepdim) {
  if (call.is_small(x.numel())) return kSmall;
  if (!has_kernels(x)) return kDtype;
  // Unlike a sum, it then reduces nothing.
  if (dims && dims->empty()) return kArguments;
  const Over over(x, dims, keepdim);
  if (!call.reaches(any_threshold(over.pattern()))) return kTorchIsFast;
  const at::ScalarType dtype = x.dtype() == at::kByte ? at::kByte : at::kBool;
  Tensor mask = x;
  if (x.dtype() != dtype) {
    mask = at::empty_like(x, dtype);
    run(symsum_copy(abi::in(x), abi::fresh(mask), call.threads()));
  }
  return run_reduction(call, kernel, mask, over, dtype);
}

template <auto kernel>
Outcome test_dim(Attempt& call, const Tensor& x, int64_t dim, bool keepdim) {
  return test_dims<kernel>(call, x, at::IntArrayRef(dim), keepdim);
}

template <auto kernel>
Outcome test_whole(Attempt& call, const Tensor& x) {
  return test_dims<kernel>(call, x, std::nullopt, false);
}

}  // namespace symsum::overrides
