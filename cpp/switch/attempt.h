// What an override works with: its thresholds, its result, and the ways to decline.
#pragma once

#include <ATen/TensorIterator.h>
#include <ATen/native/Resize.h>

#include <limits>

#include "../support/abi.h"
#include "../support/tensors.h"

namespace symsum::overrides {

using at::Tensor;

/// Why a call is left to torch, in the words that `compare` prints.
struct Declined {
  const char* why;
};
inline constexpr Declined kSmall{"small"}, kTorchIsFast{"torch is as fast"}, kDtype{"dtype"},
    kUnusual{"unusual tensor"}, kOut{"out= has gaps or shares memory"},
    kFlushed{"subnormals are flushed"}, kRefused{"bad arguments, or no memory"};

/// An override's result, or its reason to decline. To throw is to decline too.
struct Outcome {
  Outcome(Tensor result) : result(std::move(result)) {}
  Outcome(Declined declined) : declined(declined.why) {}

  Tensor result;
  const char* declined = nullptr;
};

/// A threshold that no tensor reaches.
inline constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

/// One call, offered to an override.
class Attempt {
 public:
  /// With `fixed`, the user has set the `threshold`, and no other applies.
  Attempt(int64_t threshold, bool fixed, const Tensor* out)
      : threshold_(threshold), fixed_(fixed), out_(out) {}

  /// Whether a call on this many elements is under the row's threshold. Every override asks first.
  bool is_small(int64_t elements) {
    elements_ = elements;
    return elements == 0 || elements < threshold_;
  }

  /// Whether the call reaches a higher threshold, which its dtype or layout sets.
  bool reaches(int64_t threshold) const { return fixed_ || elements_ >= threshold; }

  /// The `out=` argument, if there is one. It is dense, and shares no storage with an input.
  const Tensor* out() const { return out_; }

  /// Torch keeps small calls off its pool, so they work in a forked child, where that pool hangs.
  const SymsumExecutor* threads() const {
    return elements_ > at::internal::GRAIN_SIZE ? abi::threads() : abi::this_thread();
  }

  /// A new tensor, or `out`. If that has other sizes, it is resized as by torch, warning included.
  /// With no `strides`, it is row-major.
  Tensor result(at::IntArrayRef sizes, at::ScalarType dtype, at::IntArrayRef strides = {}) {
    if (!out_) {
      return strides.empty() ? at::detail::empty_cpu(sizes, dtype)
                             : at::detail::empty_strided_cpu(sizes, strides, dtype);
    }
    resize(dtype, [&] {
      if (at::native::resize_output(*out_, sizes) && !strides.empty()) {
        out_->as_strided_(sizes, strides);
      }
    });
    return *out_;
  }

  /// The same for an elementwise op, whose inputs broadcast. Torch's own iterator lays it out.
  Tensor result(std::initializer_list<const Tensor*> inputs, at::ScalarType dtype) {
    const Tensor result = out_ ? *out_ : Tensor(at::detail::empty_cpu({0}, dtype));
    at::TensorIteratorConfig config;
    config.check_all_same_dtype(false).add_output(result);
    for (const Tensor* input : inputs) config.add_const_input(*input);
    out_ ? resize(dtype, [&] { config.build(); }) : void(config.build());
    return result;
  }

  /// A result as an argument of a kernel.
  abi::Argument target(const Tensor& result) const {
    return out_ ? abi::out(result) : abi::fresh(result);
  }

  /// Whether an exception came from resizing `out`. Torch would have raised it too, and must not
  /// be handed a tensor that may now be larger than its storage.
  bool failed_to_resize() const { return resizing_; }

 private:
  void resize(at::ScalarType dtype, auto how) {
    TORCH_CHECK(out_->scalar_type() == dtype);
    resizing_ = true;
    how();
    resizing_ = false;
  }

  int64_t threshold_, elements_ = 0;
  bool fixed_, resizing_ = false;
  const Tensor* out_;
};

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
