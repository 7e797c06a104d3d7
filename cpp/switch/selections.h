// The overrides that select by a mask or by numbers: indexing, assignment and filling.
#pragma once

#include <ATen/ExpandUtils.h>
#include <ATen/ops/add_cpu_dispatch.h>

#include "thresholds.h"

namespace symsum::overrides {

using Indices = const c10::List<std::optional<Tensor>>&;

/// A mask that stands for some axes of a tensor, from `dim` on.
struct Selector {
  Tensor mask;
  int64_t dim = 0;

  /// The mask is left undefined unless it is the only index, and fits.
  Selector(const Tensor& x, Indices indices) {
    for (int64_t i = 0; i < std::ssize(indices); ++i) {
      const std::optional<Tensor> index = indices[i];
      if (!index || !index->defined()) continue;
      if (mask.defined() || index->dtype() != at::kBool) {
        mask.reset();
        return;
      }
      mask = *index, dim = i;
    }
    const bool fits = mask.defined() && is_usual(mask) && mask.dim() > 0 &&
                      std::ssize(indices) - 1 + mask.dim() <= x.dim() &&
                      x.sizes().slice(dim, mask.dim()) == mask.sizes();
    if (!fits) mask.reset();
  }

  /// Sizes or strides, with one `number` in place of the mask's.
  at::DimVector replace(at::IntArrayRef numbers, int64_t number) const {
    at::DimVector result(numbers.slice(0, dim));
    result.push_back(number);
    result.append(numbers.begin() + dim + mask.dim(), numbers.end());
    return result;
  }
};

inline abi::Matches find_set(Attempt& call, const Tensor& mask) {
  // A count needs no transposing, and torch too is quick to find that nothing is set.
  if (!mask.is_contiguous() && abi::count("accelerate", mask, abi::kNonZero, call.threads()) == 0) {
    return {"accelerate", scalar_tensor(false, at::kBool).expand(mask.sizes()), abi::kNonZero,
            call.threads()};
  }
  return {"accelerate", mask, abi::kNonZero, call.threads()};
}

/// Torch makes each bool that it moves 0 or 1.
inline Tensor tidied(Attempt& call, const Tensor& x) {
  if (x.dtype() != at::kBool) return x;
  const Tensor copy = allocate_like(x);
  run(symsum_copy(abi::in(x), abi::out(copy), call.threads()));
  return copy;
}

/// `x[numbers]`, with both contiguous.
inline Outcome take(Attempt& call, const Tensor& x, const Tensor& numbers) {
  if (x.dim() == 0 || x.numel() == 0 || numbers.dim() == 0) return open(kArguments);
  const int64_t width = x.numel() / x.size(0);
  if (call.is_small(numbers.numel() * width)) return kSmall;
  if (!has_kernels(x)) return open(kDtype);
  if (!is_usual(numbers) || !x.is_contiguous() || !numbers.is_contiguous()) return open(kUnusual);
  if (!call.reaches(take_threshold(x, numbers))) return open(kTorchIsFast);
  // As torch's iterator sees them, each not moving along the other's axes.
  at::DimVector sizes(numbers.sizes()), strides(numbers.dim(), 0), own = sizes;
  for (int64_t axis = 1; axis < x.dim(); ++axis) {
    sizes.push_back(x.size(axis)), strides.push_back(x.stride(axis));
    own.push_back(1);
  }
  const Tensor source = outline(sizes, strides), positions = numbers.reshape(own),
               out = call.result({&source, &positions}, x.scalar_type());
  const auto rows = [width](const Tensor& y) {
    return (y.dtype() == at::kBool ? y.view(at::kByte) : y).view({-1, width});
  };
  run(symsum_take(abi::in(rows(tidied(call, x))), abi::in(numbers.view({-1})),
                  abi::fresh(rows(out)), call.threads()));
  return out;
}

inline Outcome index(Attempt& call, const Tensor& x, Indices indices) {
  if (const std::optional<Tensor> only = indices.size() == 1 ? indices.get(0) : std::nullopt;
      only && only->defined() && only->dtype() == at::kLong) {
    return take(call, x, *only);
  }
  if (call.is_small(x.numel())) return kSmall;
  const Selector by(x, indices);
  if (!by.mask.defined()) return open(kArguments);
  if (!has_kernels(x)) return open(kDtype);
  if (!call.reaches(index_threshold(x, by.dim + by.mask.dim()))) return open(kTorchIsFast);
  const abi::Matches matches = find_set(call, by.mask);
  // Torch's iterator sees the tensor, not moving along the new axis, and an index that does.
  const Tensor source = outline(by.replace(x.sizes(), matches.count()), by.replace(x.strides(), 0));
  at::DimVector sizes(source.dim(), 1);
  sizes[by.dim] = matches.count();
  const Tensor positions = outline(sizes),
               out = call.result({&source, &positions}, x.scalar_type());
  matches.gather(tidied(call, x), by.dim, call.target(out));
  return out;
}

inline Outcome masked_select(Attempt& call, const Tensor& x, const Tensor& mask) {
  if (call.is_small(broadcast_elements({&x, &mask}))) return kSmall;
  if (mask.dtype() != at::kBool || !has_kernels(x)) return kDtype;
  if (!call.reaches(index_threshold(x, x.dim()))) return kTorchIsFast;
  const auto sizes = at::infer_size_dimvector(x.sizes(), mask.sizes());
  const abi::Matches matches = find_set(call, mask.expand(sizes));
  const Tensor source = tidied(call, x).expand(sizes),
               out = call.result({matches.count()}, x.scalar_type());
  matches.gather(source, 0, call.target(out));
  return out;
}

inline Outcome index_put(Attempt& call, Tensor& x, Indices indices, const Tensor& values,
                         bool accumulate, bool /*unsafe*/) {
  if (call.is_small(x.numel())) return kSmall;
  const Selector by(x, indices);
  // Torch hands a single value on to `masked_fill_`.
  if (!by.mask.defined() || (values.numel() == 1 && !accumulate)) return open(kArguments);
  if (!has_kernels(x) || values.dtype() != x.dtype()) return open(kDtype);
  if (x.is_alias_of(by.mask)) return kOut;
  if (!call.reaches(index_threshold(x, by.dim + by.mask.dim()))) return open(kTorchIsFast);
  const abi::Matches matches = find_set(call, by.mask);
  const Tensor out = call.writable(x);
  if (!accumulate) {
    matches.scatter(tidied(call, values), out, by.dim);
    return out;
  }
  Tensor sums = at::detail::empty_cpu(by.replace(x.sizes(), matches.count()), x.scalar_type());
  matches.gather(x, by.dim, abi::fresh(sums));
  matches.scatter(at::cpu::add_(sums, values), out, by.dim);
  return out;
}

inline Outcome masked_scatter(Attempt& call, Tensor& x, const Tensor& mask, const Tensor& source) {
  if (call.is_small(x.numel())) return kSmall;
  if (mask.dtype() != at::kBool || !has_kernels(x) || source.dtype() != x.dtype()) return kDtype;
  const abi::Matches matches = find_set(call, mask.expand(x.sizes()));
  const Tensor values = source.reshape({-1}).narrow(0, 0, matches.count()), out = call.writable(x);
  matches.scatter(tidied(call, values), out, 0);
  return out;
}

/// What to fill `x` with, or nothing if the kernels cannot.
inline Tensor filler(const Tensor& x, const Tensor& mask, const at::Scalar& value) {
  return mask.dtype() == at::kBool && has_kernels(x) ? scalar_tensor(value, x.scalar_type())
                                                     : Tensor();
}
inline Tensor filler(const Tensor& x, const Tensor& mask, const Tensor& value) {
  return value.dim() == 0 ? filler(x, mask, value.item()) : Tensor();
}

template <class Value>
Outcome masked_fill_in_place(Attempt& call, Tensor& x, const Tensor& mask, const Value& value) {
  if (call.is_small(x.numel())) return kSmall;
  const Tensor scalar = filler(x, mask, value);
  if (!scalar.defined()) return kDtype;
  if (!call.reaches(fill_threshold(x, mask))) return kTorchIsFast;
  const Tensor out = call.writable(x);
  run(symsum_masked_fill(abi::out(out), abi::in(mask), abi::in(scalar), call.threads()));
  return out;
}

/// Torch copies and then fills, which the other overrides serve if this one declines.
inline Outcome masked_fill(Attempt& call, const Tensor& x, const Tensor& mask,
                           const at::Scalar& value) {
  if (call.is_small(broadcast_elements({&x, &mask}))) return kSmall;
  const Tensor scalar = filler(x, mask, value);
  if (!scalar.defined() || x.dtype() == at::kBool) return open(kDtype);
  const Tensor out =
      call.result(at::infer_size_dimvector(x.sizes(), mask.sizes()), x.scalar_type());
  run(symsum_where(abi::in(mask), abi::in(scalar), abi::in(x), call.target(out), call.threads()));
  return out;
}

}  // namespace symsum::overrides
