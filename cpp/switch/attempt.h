// What an override works with: its thresholds, its result, and the ways to decline.
#pragma once

#include <ATen/Dispatch.h>
#include <ATen/TensorIterator.h>
#include <ATen/native/Resize.h>

#include <limits>

#include "../support/abi.h"
#include "../support/tensors.h"

namespace symsum::overrides {

using at::Tensor;

/// Why a call is left to torch, in the words that `compare` prints.
struct Declined {
  const char* why = nullptr;
  /// Whether the ops that torch's kernel then calls may still be taken. They must all be exact.
  bool open = false;
};
inline constexpr Declined kSmall{"small"}, kTorchIsFast{"torch is as fast"}, kDtype{"dtype"},
    kUnusual{"unusual tensor"}, kNotFinite{"not finite"}, kOut{"output has gaps or shares memory"},
    kFlushed{"subnormals are flushed"}, kRefused{"bad arguments, or no memory"},
    kArguments{"other arguments"};

inline constexpr Declined open(Declined declined) { return {declined.why, true}; }

/// An op's results, of which some may be undefined.
using Results = std::array<Tensor, 3>;

/// An override's result, or its reason to decline. To throw is to decline too.
struct Outcome {
  static constexpr size_t kResults = 1;
  Outcome(Tensor first, Tensor second = {}, Tensor third = {})
      : results{std::move(first), std::move(second), std::move(third)} {}
  Outcome(Declined declined) : declined(declined) {}

  Results results;
  Declined declined;
};

/// The same for an op that returns a tuple.
template <size_t count>
struct Outcomes : Outcome {
  static constexpr size_t kResults = count;
  using Outcome::Outcome;
  Outcomes(Outcome outcome) : Outcome(std::move(outcome)) {}
};

/// Whether the kernels can take a tensor for what its memory says: not negated, named, wrapped or
/// all zeros by a flag, nor of a rank near the limits of torch's own kernels.
inline bool is_usual(const Tensor& x) {
  constexpr c10::DispatchKeySet usual(
      {Key::CPU, Key::AutogradCPU, Key::ADInplaceOrView, Key::AutocastCPU});
  return (x.key_set() | usual) == usual && x.defined() && x.dim() <= 16;
}

/// Makes a copy to write in place of a tensor that the program owns.
using StandIn = c10::function_ref<Tensor(const Tensor&)>;

/// A threshold that no tensor reaches.
inline constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

/// One call, offered to an override.
class Attempt {
 public:
  /// With `fixed`, the user has set the `threshold`, and no other applies.
  Attempt(int64_t threshold, bool fixed, const Tensor* out, StandIn stand_in)
      : threshold_(threshold), fixed_(fixed), out_(out ? *out : Tensor()), stand_in_(stand_in) {}

  /// Whether a call on this many elements is under the row's threshold. Every override asks first.
  bool is_small(int64_t elements) {
    elements_ = elements;
    return elements == 0 || elements < threshold_;
  }

  /// Whether the call reaches a higher threshold, which its dtype or layout sets.
  bool reaches(int64_t threshold) const { return fixed_ || elements_ >= threshold; }

  /// The `out=` argument, if there is one. It is dense, and shares no storage with an input.
  const Tensor* out() const { return out_.defined() ? &out_ : nullptr; }

  /// What to write to, for an argument that the op changes in place.
  Tensor writable(const Tensor& x) const { return stand_in_ ? stand_in_(x) : x; }

  /// Torch keeps small calls off its pool, so they work in a forked child, where that pool hangs.
  const SymsumExecutor* threads() const {
    return elements_ > at::internal::GRAIN_SIZE ? abi::threads() : abi::this_thread();
  }

  /// A new tensor, or `out`. If that has other sizes, it is resized as by torch, warning included.
  /// With no `strides`, it is row-major.
  Tensor result(at::IntArrayRef sizes, at::ScalarType dtype, at::IntArrayRef strides = {}) {
    if (!out()) {
      return strides.empty() ? at::detail::empty_cpu(sizes, dtype)
                             : at::detail::empty_strided_cpu(sizes, strides, dtype);
    }
    return resize(dtype, [&] {
      if (at::native::resize_output(out_, sizes) && !strides.empty()) {
        out_.as_strided_(sizes, strides);
      }
    });
  }

  /// The same for an elementwise op, whose inputs broadcast. Torch's own iterator lays it out.
  Tensor result(std::initializer_list<const Tensor*> inputs, at::ScalarType dtype) {
    const auto lay_out = [&](const Tensor& result) {
      at::TensorIteratorConfig config;
      config.check_all_same_dtype(false).set_check_mem_overlap(false).add_output(result);
      for (const Tensor* input : inputs) config.add_const_input(*input);
      config.build();
      return result;
    };
    return out() ? resize(dtype, [&] { lay_out(out_); })
                 : lay_out(at::detail::empty_cpu({0}, dtype));
  }

  /// A result as an argument of a kernel, which is null if the result is undefined.
  abi::Argument target(const Tensor& result) const {
    if (!result.defined()) return {{}, false};
    return out() ? abi::out(result) : abi::fresh(result);
  }

  /// Whether an exception came from resizing `out`. Torch would have raised it too, and must not
  /// be handed a tensor that may now be larger than its storage.
  bool failed_to_resize() const { return resizing_; }

 private:
  Tensor resize(at::ScalarType dtype, c10::function_ref<void()> how) {
    TORCH_CHECK(out_.scalar_type() == dtype);
    out_ = writable(out_);
    resizing_ = true;
    how();
    resizing_ = false;
    return out_;
  }

  int64_t threshold_, elements_ = 0;
  bool fixed_, resizing_ = false;
  Tensor out_;
  StandIn stand_in_;
};

/// A tensor with a layout and no memory, for torch's iterator to take its cue from.
inline Tensor outline(at::IntArrayRef sizes, at::IntArrayRef strides = {}) {
  Tensor tensor = at::detail::empty_cpu({0}, at::kByte);
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  impl.set_sizes_contiguous(sizes);
  if (!strides.empty()) impl.set_sizes_and_strides(sizes, strides);
  return tensor;
}

/// `value` as a tensor of no dims. Throws if `dtype` cannot hold it.
inline Tensor scalar_tensor(const at::Scalar& value, at::ScalarType dtype) {
  Tensor tensor = at::detail::empty_cpu({}, dtype);
  AT_DISPATCH_ALL_TYPES_AND3(at::kHalf, at::kBFloat16, at::kBool, dtype, "scalar", [&] {
    *static_cast<scalar_t*>(tensor.mutable_data_ptr()) = value.to<scalar_t>();
  });
  return tensor;
}

inline Tensor in_format(at::IntArrayRef sizes, at::ScalarType dtype, at::MemoryFormat format) {
  return at::detail::empty_cpu(sizes, dtype, /*pin_memory=*/false, format);
}

inline bool has_kernels(const Tensor& x) { return abi::dtype(x.scalar_type()).has_value(); }

inline Tensor as(const Tensor& x, at::ScalarType dtype) {
  return x.scalar_type() == dtype ? x : x.to(dtype);
}

/// Throws if a kernel failed, which declines the call.
inline void run(SymsumStatus status) { abi::check("accelerate", status); }

/// The number of elements that `inputs` broadcast to. Throws if they do not.
inline int64_t broadcast_elements(std::initializer_list<const Tensor*> inputs) {
  at::DimVector joint;
  for (const Tensor* input : inputs) {
    if (input->dim() > std::ssize(joint)) joint.resize(input->dim(), 1);
    auto so_far = joint.begin();
    for (const int64_t size : input->sizes() | std::views::reverse) {
      TORCH_CHECK(size == 1 || *so_far == 1 || *so_far == size);
      if (size != 1) *so_far = size;
      ++so_far;
    }
  }
  int64_t elements = 1;
  for (const int64_t size : joint) TORCH_CHECK(!c10::mul_overflows(elements, size, &elements));
  return elements;
}

}  // namespace symsum::overrides
