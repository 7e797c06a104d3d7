// The operators that write and read the packed mask. All piecewise-linear activations share them.
//
// A mask follows the memory order of the output, which its readers are told as `order`: the axes,
// outermost first. The readers are not differentiable; when a backward pass must itself be, the
// mask is unpacked for `_activation_vjp`.
#pragma once

#include <torch/csrc/autograd/VariableTypeUtils.h>

#include <numeric>

#include "derivatives.h"

namespace symsum::activation::mask {

inline Tensor allocate(const Spec& spec, const Tensor& y) {
  size_t len = 0;
  abi::check(spec.traits().op, symsum_activation_mask_len(spec, abi::layout(y), &len));
  return symsum::allocate(y, {static_cast<int64_t>(len)}, at::kByte);
}

inline uint8_t* to_write(const Tensor& mask) {
  return static_cast<uint8_t*>(abi::out(mask).view.data);
}

inline void check(const Spec& spec, const Tensor& mask, at::Device device) {
  check_strided(spec.traits().op, mask);
  TORCH_CHECK(mask.dtype() == at::kByte && mask.dim() == 1 && mask.device() == device,
              spec.traits().op, ": expected a 1-D uint8 mask on ", device, ", got ",
              mask.toString(), mask.sym_sizes());
}

inline std::tuple<Tensor, Tensor> record_meta(const Spec& spec, const Tensor& x) {
  spec.check(x);
  const Tensor y = allocate_like(x);
  return {y, allocate(spec, y)};
}

inline std::tuple<Tensor, Tensor> record(const Spec& spec, const Tensor& x) {
  auto [y, mask] = record_meta(spec, x);
  abi::check(spec.traits().op,
             symsum_activation_forward(spec, abi::in(x), abi::out(y), to_write(mask), mask.numel(),
                                       abi::threads()));
  return {std::move(y), std::move(mask)};
}

inline Tensor record_meta_(const Spec& spec, const Tensor& x) {
  spec.check_in_place(x);
  return allocate(spec, x);
}

inline Tensor record_(const Spec& spec, const Tensor& x) {
  spec.check(x);
  Tensor mask = allocate(spec, x);
  abi::check(spec.traits().op, symsum_activation_forward_in_place(spec, abi::out(x), to_write(mask),
                                                                  mask.numel(), abi::threads()));
  return mask;
}

/// For a negated view. Torch's fallback serves only an operator that returns what it overwrites.
inline Tensor record_negated_(const Spec& spec, const Tensor& x) {
  spec.check_in_place(x);
  auto [y, mask] = Shared<record>::call("_activation_record", spec, x);
  x.copy_(y);
  return mask;
}

inline Tensor backward_meta(const Spec& spec, const Tensor& grad, const Tensor& mask,
                            at::IntArrayRef order) {
  spec.check(grad);
  check(spec, mask, grad.device());
  return allocate_permuted(grad, grad.sym_sizes(), order, grad.scalar_type());
}

inline Tensor backward(const Spec& spec, const Tensor& grad, const Tensor& mask,
                       at::IntArrayRef order) {
  Tensor grad_x = backward_meta(spec, grad, mask, order);
  const Tensor bytes = mask.contiguous();
  abi::check(spec.traits().op,
             symsum_activation_backward(spec, abi::in(grad), bytes.const_data_ptr<uint8_t>(),
                                        bytes.numel(), abi::out(grad_x), abi::threads()));
  return grad_x;
}

inline Tensor unpack_meta(const Spec& spec, const Tensor& mask, at::IntArrayRef order,
                          c10::SymIntArrayRef size, at::ScalarType dtype) {
  check(spec, mask, mask.device());
  return allocate_permuted(mask, size, order, dtype);
}

inline Tensor unpack(const Spec& spec, const Tensor& mask, at::IntArrayRef order,
                     c10::SymIntArrayRef size, at::ScalarType dtype) {
  Tensor x = unpack_meta(spec, mask, order, size, dtype);
  const Tensor bytes = mask.contiguous();
  abi::check(spec.traits().op,
             symsum_activation_unpack(spec, bytes.const_data_ptr<uint8_t>(), bytes.numel(),
                                      abi::out(x), abi::threads()));
  return x;
}

/// Whether `x` can be differentiated through a mask. One is no use to a transform or a subclass,
/// which could not batch or shard it, nor to a compiler, which fuses the formula instead.
inline bool suits(const Spec& spec, const Tensor& x) {
  static const auto op = find_schema("_activation_record");
  return spec.traits().piecewise && is_plain(x) &&
         op.hasKernelForDispatchKey(x.options().computeDispatchKey());
}

inline Tensors node_backward(const Call& call) {
  const Spec spec = restore(call.saved);
  const Tensor &grad = call.grad, &mask = call.saved.tensors[0];
  const at::IntArrayRef order = at::IntArrayRef(call.saved.ints).slice(2);
  if (autograd::is_final(grad)) {
    return {autograd::below(
        [&] { return Shared<backward>::call("_activation_backward", spec, grad, mask, order); })};
  }
  Tensor x = Shared<unpack>::call("_activation_unpack", spec, mask, order, grad.sym_sizes(),
                                  grad.scalar_type());
  // As with ReLU, the gradient stays a function of the input, whose derivative is zero.
  if (call.first_input.is_valid() && is_plain(x)) {
    torch::autograd::impl::set_gradient_edge(x, call.first_input);
  }
  return {Vjp::call(spec, grad, x)};
}

/// Makes the mask recorded with `y` the way back to `x`.
inline void attach(const Spec& spec, const Tensor& x, const Tensor& y, const Tensor& mask) {
  Saved saved = save(spec, {mask});
  saved.ints.resize(2 + y.dim());
  const auto order = saved.ints.begin() + 2;
  std::iota(order, saved.ints.end(), 0);
  std::stable_sort(order, saved.ints.end(), [strides = y.strides()](int64_t a, int64_t b) {
    return strides[a] > strides[b];
  });
  autograd::attach(y, spec.traits().node, node_backward, {x}, std::move(saved));
}

inline std::tuple<Tensor, Tensor> record_tracked(const Spec& spec, const Tensor& x) {
  auto [y, mask] =
      autograd::below([&] { return Shared<record>::call("_activation_record", spec, x); });
  if (autograd::tracks(x)) attach(spec, x, y, mask);
  return {std::move(y), std::move(mask)};
}

inline Tensor record_tracked_(const Spec& spec, const Tensor& x) {
  const bool tracked = autograd::tracks(x);
  torch::autograd::check_inplace(x, tracked);
  Tensor mask =
      autograd::below([&] { return Shared<record_>::call("_activation_record_", spec, x); });
  if (tracked) {
    attach(spec, x, x, mask);
  } else {
    torch::autograd::increment_version(x);
  }
  return mask;
}

/// The Autograd kernel of a recording operator, which a graph traced from real tensors calls.
template <auto tracked>
std::invoke_result_t<decltype(tracked), Spec, Tensor> replayed(const Spec& spec, const Tensor& x) {
  TORCH_CHECK(!autograd::tangent(x).defined(), spec.traits().op,
              ": a graph traced from real tensors that require grad has no forward mode");
  return tracked(spec, x);
}

template <auto cpu, auto meta>
Definition define(torch::Library& library, const std::string& name, const char* rest) {
  return Definition(library, name, kSpecArguments + std::string(rest))
      .on(Key::CPU, Shared<cpu>::kernel)
      .on(Key::Meta, Shared<meta>::kernel);
}

inline void define(torch::Library& library) {
  define<record, record_meta>(library, "_activation_record", "Tensor x) -> (Tensor, Tensor)")
      .on(Key::Autograd, Shared<&replayed<record_tracked>>::kernel);
  define<record_, record_meta_>(library, "_activation_record_", "Tensor(a!) x) -> Tensor")
      .on(Key::Negative, Shared<record_negated_>::kernel)
      .on(Key::Autograd, Shared<&replayed<record_tracked_>>::kernel);
  define<backward, backward_meta>(library, "_activation_backward",
                                  "Tensor grad, Tensor mask, int[] order) -> Tensor")
      .refuse_derivatives();
  define<unpack, unpack_meta>(
      library, "_activation_unpack",
      "Tensor mask, int[] order, SymInt[] size, ScalarType dtype) -> Tensor")
      .not_differentiable();
}

}  // namespace symsum::activation::mask
