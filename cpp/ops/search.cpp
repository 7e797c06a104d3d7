// `nonzero`, `find` and `count`.
#include <c10/core/DefaultDtype.h>
#include <symsum/ops.h>

#include <limits>
#include <memory>

#include "../support/abi.h"
#include "../support/tensors.h"

namespace symsum {
namespace search {

using at::Scalar;
using at::Tensor;

SymsumComparison parse(const char* name, const Tensor& x, std::string_view op) {
  check_strided(name, x);
  static constexpr std::string_view symbols[] = {"==", "!=", "<", "<=", ">", ">="};
  const auto found = std::find(std::begin(symbols), std::end(symbols), op);
  TORCH_CHECK(found != std::end(symbols), name, ": op must be one of ==, !=, <, <=, >, >=, got '",
              op, "'");
  return static_cast<SymsumComparison>(found - std::begin(symbols));
}

bool is_integral(const Tensor& x) {
  return at::isIntegralType(x.scalar_type(), /*includeBool=*/true);
}

/// A value past int64 is above every integer element, as infinity is.
Scalar within_int64(const Tensor& x, const Scalar& value) {
  if (value.type() != at::kUInt64 || x.scalar_type() == at::kUInt64) return value;
  return is_integral(x) ? std::numeric_limits<double>::infinity() : value.toDouble();
}

/// `x op value` as a bool tensor.
Tensor compare(const char* name, Tensor x, std::string_view op, Scalar value) {
  const SymsumComparison comparison = parse(name, x, op);
  value = within_int64(x, value);
  if (is_integral(x) && value.isIntegral(/*includeBool=*/false) && x.element_size() < 8) {
    // Torch would wrap a value that the dtype cannot hold. All dtypes hold these.
    const bool small = !value.isSymbolic() && 0 <= value.toLong() && value.toLong() <= 127;
    if (!small) x = x.to(at::kLong);
  }
  using Method = Tensor (Tensor::*)(const Scalar&) const;
  static constexpr Method methods[] = {&Tensor::eq, &Tensor::ne, &Tensor::lt,
                                       &Tensor::le, &Tensor::gt, &Tensor::ge};
  return (x.*methods[comparison])(value);
}

/// The comparison for the kernels, if they can make it.
std::optional<SymsumPredicate> predicate(const char* name, const Tensor& x, std::string_view op,
                                         Scalar value) {
  const SymsumComparison comparison = parse(name, x, op);
  if (!abi::dtype(x.scalar_type()) || value.isComplex()) return std::nullopt;
  value = within_int64(x, value);
  if (!value.isFloatingPoint()) return {{comparison, SYMSUM_DTYPE_I64, value.toLong(), 0}};
  // Integers meet a float in torch's default dtype.
  const at::ScalarType type = is_integral(x) ? c10::get_default_dtype_as_scalartype() : at::kDouble;
  if (type != at::kFloat && type != at::kDouble) return std::nullopt;
  return {{comparison, *abi::dtype(type), 0, value.toDouble()}};
}

/// The strides of `torch.nonzero` on the CPU and on CUDA, whatever the device gave.
Tensor column_major(const Tensor& indices) {
  return is_plain(indices) ? indices.t().contiguous().t() : indices;
}

Tensor find_composite(const Tensor& x, std::string_view op, const Scalar& value, bool flat) {
  const Tensor matches = compare("find", x, op, value);
  return flat ? matches.flatten().nonzero().squeeze(1) : column_major(matches.nonzero());
}

Tensor indices(const char* name, const Tensor& x, SymsumPredicate test, bool flat) {
  size_t count = 0;
  SymsumMatches* found = nullptr;
  abi::check(name, symsum_find(abi::in(x), test, &count, &found, abi::threads()));
  const std::unique_ptr<SymsumMatches, decltype(&symsum_matches_free)> matches(found,
                                                                               symsum_matches_free);
  const auto rows = static_cast<int64_t>(count);
  const Tensor out =
      flat ? allocate(x, {rows}, at::kLong)
           : Tensor(at::detail::empty_strided_cpu({rows, x.dim()}, {1, rows}, at::kLong));
  abi::check(name, symsum_matches_write(matches.get(), abi::fresh(out), abi::threads()));
  return out;
}

Tensor find_cpu(const Tensor& x, std::string_view op, const Scalar& value, bool flat) {
  const auto test = predicate("find", x, op, value);
  return test ? indices("find", x, *test, flat) : find_composite(x, op, value, flat);
}

Tensor nonzero_composite(const Tensor& x) {
  check_strided("nonzero", x);
  return column_major(x.nonzero());
}

Tensor nonzero_cpu(const Tensor& x) {
  const auto test = predicate("nonzero", x, "!=", 0);
  return test ? indices("nonzero", x, *test, /*flat=*/false) : nonzero_composite(x);
}

Tensor count_meta(const Tensor& x, std::string_view op, const Scalar&) {
  parse("count", x, op);
  return allocate(x, {}, at::kLong);
}

Tensor count_composite(const Tensor& x, std::string_view op, const Scalar& value) {
  return compare("count", x, op, value).sum(at::kLong);
}

Tensor count_cpu(const Tensor& x, std::string_view op, const Scalar& value) {
  const auto test = predicate("count", x, op, value);
  if (!test) return count_composite(x, op, value);
  size_t count = 0;
  abi::check("count", symsum_count(abi::in(x), *test, &count, abi::threads()));
  Tensor out = allocate(x, {}, at::kLong);
  *out.mutable_data_ptr<int64_t>() = static_cast<int64_t>(count);
  return out;
}

// The sizes of `nonzero` and `find` depend on the data, so Python gives them their fake kernels.
TORCH_LIBRARY_FRAGMENT(symsum, library) {
  Definition(library, "nonzero", "(Tensor x) -> Tensor", {at::Tag::dynamic_output_shape})
      .on(Key::CPU, nonzero_cpu)
      .on(Key::CompositeExplicitAutograd, nonzero_composite)
      .not_differentiable();
  Definition(library, "find", "(Tensor x, str op, Scalar value, *, bool flat=False) -> Tensor",
             {at::Tag::dynamic_output_shape})
      .on(Key::CPU, find_cpu)
      .on(Key::CompositeExplicitAutograd, find_composite)
      .not_differentiable();
  Definition(library, "count", "(Tensor x, str op, Scalar value) -> Tensor")
      .on(Key::CPU, count_cpu)
      .on(Key::Meta, count_meta)
      .on(Key::CompositeExplicitAutograd, count_composite)
      .on(Key::FuncTorchBatchedDecomposition, count_composite)
      .not_differentiable();
}

}  // namespace search

at::Tensor nonzero(const at::Tensor& x) { return call_op<search::nonzero_cpu>("nonzero", x); }

at::Tensor find(const at::Tensor& x, std::string_view op, const at::Scalar& value, bool flat) {
  return call_op<search::find_cpu>("find", x, op, value, flat);
}

at::Tensor count(const at::Tensor& x, std::string_view op, const at::Scalar& value) {
  return call_op<search::count_cpu>("count", x, op, value);
}

std::vector<at::Tensor> where(const at::Tensor& condition) {
  return symsum::nonzero(condition.dim() == 0 ? condition.unsqueeze(0) : condition).unbind(1);
}

}  // namespace symsum
