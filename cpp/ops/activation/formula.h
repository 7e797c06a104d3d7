// The activations in ATen ops: for devices and dtypes with no kernel, and for compilers to fuse.
#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/ops/copy.h>
#include <ATen/ops/where.h>

#include "../../support/tensors.h"
#include "spec.h"

namespace symsum::activation::formula {

/// `R`, or with `back` its inverse.
inline Tensor roll(const Spec& spec, const Tensor& x, bool back = false) {
  if (x.dim() == 0) return x;
  const int64_t axis = axis_of(spec.traits().op, x, spec.dim);
  const c10::SymInt half = x.sym_size(axis) / 2;
  if (spec.traits().adjacent(spec)) {
    return x.unflatten_symint(axis, {half, 2}).flip(axis + 1).flatten(axis, axis + 1);
  }
  // Inductor makes faster code of a flip than of a roll, but run eagerly it is the slower.
  if (!is_plain(x) && TORCH_GUARD_OR_FALSE((x.sym_size(axis) % 2).sym_eq(0))) {
    return x.unflatten_symint(axis, {2, half}).flip(axis).flatten(axis, axis + 1);
  }
  return x.roll_symint({back ? -half : half}, {axis});
}

inline Tensor only(const Tensor& where, const Tensor& value) { return at::where(where, value, 0); }
inline Tensor unless(const Tensor& where, const Tensor& value) {
  return at::where(where, 0, value);
}

/// `result` with the dtype and strides that the kernels would give it.
inline Tensor like(const Tensor& x, const Tensor& result) {
  const Tensor output = allocate_like(x);
  // A compiler's graph must not mutate, and it optimises the copy away.
  if (!is_plain(result)) return at::copy(output, result);
  const bool alike = result.dtype() == output.dtype() && result.strides() == output.strides();
  return alike ? result : output.copy_(result);
}

inline Tensor forward(const Spec& spec, const Tensor& x) {
  const auto [stay, cross] = spec.traits().parts(spec, widen(x));
  return like(x, stay + roll(spec, cross));
}

inline Tensor vjp(const Spec& spec, const Tensor& grad, const Tensor& x, Derivative of) {
  const Tensor wide = widen(grad);
  const auto [stay, cross] = of(spec, widen(x), {wide, roll(spec, wide, /*back=*/true)});
  return stay + cross;
}

inline Tensor jvp(const Spec& spec, const Tensor& tangent, const Tensor& x, Derivative of) {
  const Tensor wide = widen(tangent);
  const auto [stay, cross] = of(spec, widen(x), {wide, wide});
  return stay + roll(spec, cross);
}

}  // namespace symsum::activation::formula
