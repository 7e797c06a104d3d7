// Defining and finding operators, and the argument checks that they share.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>

#include <algorithm>
#include <string>

namespace symsum {

using Key = c10::DispatchKey;

/// Defines an operator, and then its kernels.
class Definition {
 public:
  Definition(torch::Library& library, std::string name, const std::string& signature,
             std::vector<at::Tag> tags = {})
      : library_(library), name_(std::move(name)) {
    tags.push_back(at::Tag::pt2_compliant_tag);
    library.def((name_ + signature).c_str(), std::as_const(tags));
  }

  Definition& on(Key key, auto kernel) {
    library_.impl(name_.c_str(), torch::dispatch(key, std::move(kernel)));
    return *this;
  }

  /// For an operator whose result or inputs are all integers.
  Definition& not_differentiable() {
    return on(Key::Autograd, torch::CppFunction::makeFallthrough());
  }

  /// For a fused backward pass: differentiating it is an error, never a silent zero.
  Definition& refuse_derivatives() {
    return on(Key::Autograd, torch::autograd::autogradNotImplementedFallback());
  }

  /// For an operator that only calls others, and so inherits all that they can do.
  void as(auto kernel) {
    on(Key::CompositeImplicitAutograd, kernel).on(Key::FuncTorchBatchedDecomposition, kernel);
  }

 private:
  torch::Library& library_;
  std::string name_;
};

/// A handle on `torch.ops.symsum.<name>`. Keep it in a static: the look-up takes a lock.
inline c10::OperatorHandle find_schema(const std::string& name) {
  const c10::OperatorName parsed = torch::jit::parseName("symsum::" + name);
  return c10::Dispatcher::singleton().findSchemaOrThrow(parsed.name.c_str(),
                                                        parsed.overload_name.c_str());
}

/// Calls the operator `name` through the dispatcher. `kernel` is one of its kernels, which gives it
/// its signature and a cached handle of its own.
template <auto kernel, class... Args>
decltype(auto) via_dispatcher(const char* name, Args&&... args) {
  static const auto op = find_schema(name).typed<std::remove_pointer_t<decltype(kernel)>>();
  return op.call(std::forward<Args>(args)...);
}

/// The axis that `dim` names. As in torch, a scalar counts as having one.
inline int64_t axis_of(const char* op, const at::Tensor& x, int64_t dim) {
  const int64_t axes = std::max<int64_t>(x.dim(), 1);
  TORCH_CHECK_INDEX(-axes <= dim && dim < axes, op,
                    ": dim out of range (expected to be in range of [", -axes, ", ", axes - 1,
                    "], but got ", dim, ")");
  return dim < 0 ? dim + axes : dim;
}

/// Whether `x` stands for other tensors, under `vmap` or another `torch.func` transform.
inline bool is_transformed(const at::Tensor& x) {
  return x.key_set().has_any(
      c10::DispatchKeySet({Key::FuncTorchBatched, Key::FuncTorchGradWrapper, Key::Batched}));
}

/// Whether `x` is its own memory: not transformed, traced or a subclass such as DTensor.
inline bool is_plain(const at::Tensor& x) {
  return !is_transformed(x) &&
         !x.key_set().has_any(c10::DispatchKeySet({Key::Python, Key::Functionalize}));
}

/// Whether the elements of a plain tensor lie in its storage, which may have been resized under it.
/// Sharded training frees parameters that way.
inline bool fits_storage(const at::Tensor& x) {
  if (x.numel() == 0) return true;
  const at::IntArrayRef sizes = x.sizes(), strides = x.strides();
  int64_t last = x.storage_offset();
  for (size_t axis = 0; axis < sizes.size(); ++axis) last += (sizes[axis] - 1) * strides[axis];
  return (last + 1) * x.itemsize() <= x.storage().nbytes();
}

/// Refuses a sparse tensor, and one whose memory is gone.
inline void check_strided(const char* op, const at::Tensor& x) {
  TORCH_CHECK(x.layout() == at::kStrided, op, ": expected a dense tensor, got layout ", x.layout());
  const bool has_memory = (x.is_cpu() || x.is_cuda()) && is_plain(x) && x.has_storage() &&
                          !x.is_nested() && !x._is_zerotensor();
  TORCH_CHECK(!has_memory || fits_storage(x), op, ": a tensor of shape ", x.sizes(), " at offset ",
              x.storage_offset(), " lies outside its storage of ", x.storage().nbytes(), " bytes");
}

}  // namespace symsum
