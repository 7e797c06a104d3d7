// An op's arguments as the overrides read them.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/List.h>

#include <forward_list>

#include "../support/abi.h"
#include "../support/dispatch.h"
#include "../support/private.h"

namespace symsum::overrides {

using at::Tensor;

/// The kernels' number for a dtype, or else one that is no dtype's.
inline uint32_t code_of(at::ScalarType dtype) {
  const auto known = abi::dtype(dtype);
  return known ? static_cast<uint32_t>(*known) : ~0u;
}

/// Whether a tensor is a dense one on the CPU: not negated, named, wrapped or all zeros by a flag.
/// Others reach the kernels that torch shares between devices, and may not even have plain sizes.
inline bool is_plain(const Tensor& x) {
  constexpr c10::DispatchKeySet plain(
      {Key::CPU, Key::AutogradCPU, Key::ADInplaceOrView, Key::AutocastCPU});
  return (x.key_set() | plain) == plain;
}

/// Whether the kernels can take a tensor for what its memory says: it is plain, inside its storage,
/// and of no rank near the limits of torch's kernels.
inline bool is_usual(const Tensor& x) { return is_plain(x) && x.dim() <= 16 && fits_storage(x); }

/// It borrows a usual tensor.
[[gnu::noinline]] inline SymsumOperand describe(const Tensor& x) {
  using Format = at::MemoryFormat;
  c10::TensorImpl& impl = *x.unsafeGetTensorImpl();
  const bool is_last =
      impl.is_contiguous(Format::ChannelsLast) || impl.is_contiguous(Format::ChannelsLast3d);
  const bool looks_last =
      impl.is_strides_like_channels_last() || impl.is_strides_like_channels_last_3d();
  return {&impl,
          {const_cast<void*>(impl.data()), code_of(x.scalar_type()), x.sizes().size(),
           x.sizes().data(), x.strides().data()},
          reinterpret_cast<uintptr_t>(impl.storage().unsafeGetStorageImpl()),
          impl.is_non_overlapping_and_dense(),
          impl.is_contiguous() ? SYMSUM_FORMAT_CONTIGUOUS
          : is_last            ? SYMSUM_FORMAT_CHANNELS_LAST
                               : SYMSUM_FORMAT_NEITHER,
          looks_last ? SYMSUM_FORMAT_CHANNELS_LAST : SYMSUM_FORMAT_CONTIGUOUS};
}

/// A quick upper bound on the elements of some tensors, each alone or all broadcast together.
class SizeBound {
 public:
  size_t elements() const { return elements_; }

  void add(const auto&) {}
  void add(const Tensor& x) {
    if (!is_plain(x)) elements_ = kLarge;
    if (elements_ == kLarge || !x.defined() || broadcasts(x.sizes(), last_)) return;
    const size_t own = std::clamp<size_t>(x.numel(), 1, kLarge);
    const bool covers_all = elements_ == last_elements_ && broadcasts(last_, x.sizes());
    elements_ = std::min(covers_all ? std::max(own, elements_) : elements_ * own, kLarge);
    last_ = x.sizes(), last_elements_ = own;
  }

 private:
  static bool broadcasts(at::IntArrayRef from, at::IntArrayRef to) {
    const auto fits = [](int64_t own, int64_t wanted) { return own == wanted || own == 1; };
    return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(), fits);
  }

  /// Counting stops here, so that it cannot overflow.
  static constexpr size_t kLarge = 1 << 30;
  size_t elements_ = 1, last_elements_ = 1;
  at::IntArrayRef last_;
};

/// Makes a `SymsumArgument` of each type that a schema can have. It holds the items of lists, and
/// borrows the rest.
class Packer {
 public:
  SymsumArgument operator()(bool value) { return {SYMSUM_KIND_BOOL, value}; }
  SymsumArgument operator()(int64_t value) { return {SYMSUM_KIND_INTEGER, value}; }
  SymsumArgument operator()(double value) { return {SYMSUM_KIND_REAL, 0, value}; }
  SymsumArgument operator()(at::ScalarType dtype) { return {SYMSUM_KIND_DTYPE, code_of(dtype)}; }
  SymsumArgument operator()(at::IntArrayRef all) {
    return {SYMSUM_KIND_INTEGERS, 0, 0, all.data(), all.size()};
  }
  SymsumArgument operator()(at::OptionalIntArrayRef all) { return all ? (*this)(*all) : kAbsent; }
  SymsumArgument operator()(const c10::SymInt& value) {
    return value.maybe_as_int() ? (*this)(*value.maybe_as_int()) : kOther;
  }
  SymsumArgument operator()(c10::SymIntArrayRef all) {
    const auto known = c10::asIntArrayRefSlowOpt(all);
    return known ? (*this)(*known) : kOther;
  }
  SymsumArgument operator()(at::OptionalSymIntArrayRef all) {
    return all ? (*this)(*all) : kAbsent;
  }
  SymsumArgument operator()(std::string_view text) {
    return {SYMSUM_KIND_TEXT, 0, 0, text.data(), text.size()};
  }
  SymsumArgument operator()(const at::Generator& generator) {
    if (!generator.defined()) return kAbsent;
    if (!generator.device().is_cpu()) return kOther;
    return {SYMSUM_KIND_GENERATOR, 0, 0, generator.unsafeGetGeneratorImpl()};
  }

  [[gnu::noinline]] SymsumArgument operator()(const at::Scalar& value) {
    if (value.isSymbolic() || value.isComplex() || value.type() == at::kUInt64) return kOther;
    if (value.isBoolean()) return (*this)(value.toBool());
    return value.isFloatingPoint() ? (*this)(value.toDouble()) : (*this)(value.toLong());
  }

  [[gnu::noinline]] SymsumArgument operator()(const Tensor& x) {
    if (!x.defined()) return kAbsent;
    if (!is_usual(x)) return {SYMSUM_KIND_UNUSUAL_TENSOR};
    return {SYMSUM_KIND_TENSOR, 0, 0, nullptr, 0, describe(x)};
  }

  template <class Value>
  SymsumArgument operator()(const std::optional<Value>& value) {
    return value ? (*this)(*value) : kAbsent;
  }

  SymsumArgument operator()(at::TensorList all) { return list<Tensor>(all); }
  SymsumArgument operator()(const c10::List<std::optional<Tensor>>& all) {
    return list<std::optional<Tensor>>(all);
  }
  template <size_t size>
  SymsumArgument operator()(const std::array<bool, size>& all) {
    return list<bool>(all);
  }

 private:
  static constexpr SymsumArgument kAbsent{SYMSUM_KIND_ABSENT}, kOther{SYMSUM_KIND_OTHER};

  template <class Item>
  SymsumArgument list(const auto& all) {
    auto& items = lists_.emplace_front();
    for (size_t i = 0; i < all.size(); ++i) items.push_back((*this)(Item(all[i])));
    return {SYMSUM_KIND_LIST, 0, 0, items.data(), items.size()};
  }

  std::forward_list<c10::SmallVector<SymsumArgument, 4>> lists_;
};

}  // namespace symsum::overrides
