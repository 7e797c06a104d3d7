// Joining an operator to autograd the way built-in ones are, with a graph node and tangents.
// `torch::autograd::Function` would refuse `torch.func`, and has no forward mode.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/edge.h>

#include <vector>

#include "dispatch.h"

namespace symsum::autograd {

using Tensors = std::vector<at::Tensor>;

/// What an operator keeps for its backward pass.
struct Saved {
  Tensors tensors = {};
  std::vector<c10::SymInt> sizes = {};
  std::vector<int64_t> ints = {};
  std::vector<double> reals = {};
};

/// One backward pass through a node.
struct Call {
  const at::Tensor& grad;
  const Saved& saved;
  /// For each input, whether its gradient is wanted.
  const std::vector<bool>& wanted;
  /// Where the first input's gradient goes. Invalid under compiled autograd.
  torch::autograd::Edge first_input = {};
};

/// Returns a gradient for each input; those not wanted may be undefined.
using Backward = Tensors (*)(const Call&);

/// Whether a result computed from `inputs` needs a node.
bool tracks(at::TensorList inputs);

/// Makes `backward` the derivative of `result`, which is new, or else is `inputs[0]`, overwritten,
/// and gets its new version here. `name` must identify `backward`, since compiled autograd caches
/// by it.
void attach(const at::Tensor& result, std::string name, Backward backward, at::TensorList inputs,
            Saved saved);

/// The forward-mode tangent of `x`, or an undefined tensor.
inline const at::Tensor& tangent(const at::Tensor& x) { return x._fw_grad(/*level=*/0); }

/// Whether nothing will differentiate or batch what a backward pass makes from `grad`, so that a
/// fused kernel with no rules of its own may do it.
inline bool is_final(const at::Tensor& grad) {
  return !at::GradMode::is_enabled() && !is_transformed(grad) && !tangent(grad).defined();
}

/// `x` without its tangent.
inline at::Tensor primal(const at::Tensor& x) {
  return tangent(x).defined() ? x._fw_primal(/*level=*/0) : x;
}

inline void set_tangent(const at::Tensor& result, const at::Tensor& tangent) {
  result._set_fw_grad(tangent, /*level=*/0, /*is_inplace_op=*/false);
}

/// `a + b`, where an undefined `a` is zero.
inline at::Tensor plus(const at::Tensor& a, const at::Tensor& b) {
  return a.defined() ? a.add(b) : b;
}

/// Runs `body`, whose operator calls then skip autograd.
template <class Body>
decltype(auto) below(Body body) {
  at::AutoDispatchBelowADInplaceOrView guard;
  return body();
}

}  // namespace symsum::autograd
