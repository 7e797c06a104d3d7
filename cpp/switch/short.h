// The short path: an elementwise call on a few contiguous float32, where torch spends most of its
// time setting up an iterator, and converting a number that Python has made a tensor of.
#pragma once

#include "offer.h"

namespace symsum::overrides {

/// Reads an overload's arguments one by one, to find out whether the call is a short one.
class ShortCall {
 public:
  bool add(const auto&) { return false; }

  bool add(const Tensor& x) {
    if (!first_) return is_short(x) && (first_ = &x, call_.len = x.numel(), true);
    if (call_.second_len || !x.defined() || !is_plain(x)) return false;
    if (x.unsafeGetTensorImpl()->is_wrapped_number()) {
      if (x.scalar_type() == at::kDouble) return add_number(*x.const_data_ptr<double>());
      return x.scalar_type() == at::kLong && add_number(*x.const_data_ptr<int64_t>());
    }
    if (x.sizes() != first_->sizes() || !is_short(x)) return false;
    second_ = &x;
    call_.second_len = call_.len;
    return true;
  }

  /// It is the second operand, or else an `alpha`, which must change nothing.
  bool add(const at::Scalar& value) {
    if (value.isSymbolic()) return false;
    if (value.type() == at::kLong) {
      return call_.second_len ? value.toLong() == 1 : add_number(value.toLong());
    }
    if (value.type() != at::kDouble) return false;
    return call_.second_len ? value.toDouble() == 1 : add_number(value.toDouble());
  }

  bool add(std::string_view approximation) {
    call_.by_tanh = approximation == "tanh";
    return call_.by_tanh || approximation == "none";
  }

  /// Returns the result, or no tensor if the call is declined after all.
  [[gnu::noinline]] Tensor run(const Target& target, bool in_place) {
    if (!target.may_take(call_.len) || (in_place && overlaps())) return {};
    const auto dtype = target.ours.gives_bools ? at::kBool : at::kFloat;
    Tensor out = in_place ? *first_ : Tensor(at::detail::empty_cpu(first_->sizes(), dtype));
    // This comes first, since it gives a lazy clone memory of its own.
    call_.out = out.mutable_data_ptr();
    call_.first = first_->const_data_ptr();
    call_.second = second_ ? second_->const_data_ptr() : &number_;
    bool is_taken = false;
    abi::check(target.ours.name, symsum_short_call(target.ours.handle, &call_, &is_taken));
    if (!is_taken) return {};
    target.row->taken.fetch_add(1, std::memory_order_relaxed);
    return out;
  }

 private:
  /// Up to this many elements, torch too stays on one thread.
  static constexpr int64_t kMostElements = 32768;

  /// Axes of length 1 must have row-major strides too. Otherwise torch's result might not.
  [[gnu::noinline]] static bool is_short(const Tensor& x) {
    if (!x.defined() || !is_plain(x) || x.scalar_type() != at::kFloat) return false;
    if (x.numel() == 0 || x.numel() > kMostElements || x.dim() > 16) return false;
    const at::IntArrayRef sizes = x.sizes(), strides = x.strides();
    int64_t inside = 1;
    for (size_t axis = sizes.size(); axis-- > 0; inside *= sizes[axis]) {
      if (strides[axis] != inside) return false;
    }
    return !x.unsafeGetTensorImpl()->is_wrapped_number() &&
           (x.storage_offset() + inside) * sizeof(float) <= x.storage().nbytes();
  }

  /// Two storages can share memory, as when both come from one NumPy array.
  bool overlaps() const {
    if (!second_) return false;
    const auto address = [](auto* x) { return reinterpret_cast<intptr_t>(x->const_data_ptr()); };
    return std::abs(address(first_) - address(second_)) < static_cast<intptr_t>(first_->nbytes());
  }

  bool add_number(auto value) {
    number_ = static_cast<float>(value);
    call_.second_len = 1;
    return true;
  }

  const Tensor *first_ = nullptr, *second_ = nullptr;
  float number_ = 0;
  SymsumShortCall call_{};
};

}  // namespace symsum::overrides
