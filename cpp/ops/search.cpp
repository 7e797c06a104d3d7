// `nonzero`, `find` and `count`.
#include <c10/core/DefaultDtype.h>
#include <symsum/ops.h>

#include <limits>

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

void check_value(const char*, const Tensor&, const Scalar&) {}

void check_value(const char* name, const Tensor& x, const Tensor& value) {
  check_strided(name, value);
  TORCH_CHECK(value.sym_numel() == 1, name, ": value must have one element, got shape ",
              value.sym_sizes());
  TORCH_CHECK(value.is_cpu() || x.is_cpu() || value.device() == x.device(), name, ": value is on ",
              value.device(), " but x is on ", x.device());
}

/// The same, for a tensor that counts as its one number, without reading that number.
Tensor compare(const char* name, const Tensor& x, std::string_view op, const Tensor& value) {
  const SymsumComparison comparison = parse(name, x, op);
  check_value(name, x, value);
  at::ScalarType dtype = x.scalar_type();
  if (value.is_complex() && !x.is_complex()) {
    dtype = dtype == at::kDouble ? at::kComplexDouble : at::kComplexFloat;
  } else if (is_integral(x) && value.is_floating_point()) {
    dtype = c10::get_default_dtype_as_scalartype();
  } else if (is_integral(x) && value.dtype() != dtype && dtype != at::kUInt64) {
    dtype = at::kLong;
  }
  using Method = Tensor (Tensor::*)(const Tensor&) const;
  static constexpr Method methods[] = {&Tensor::eq, &Tensor::ne, &Tensor::lt,
                                       &Tensor::le, &Tensor::gt, &Tensor::ge};
  const Tensor number = (value.dim() == 0 ? value : value.squeeze()).to(x.device(), dtype);
  return (x.to(dtype).*methods[comparison])(number);
}

Scalar number(const char*, const Tensor&, const Scalar& value) { return value; }

Scalar number(const char* name, const Tensor& x, const Tensor& value) {
  check_value(name, x, value);
  return value.item();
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

template <class Value>
Tensor find_composite(const Tensor& x, std::string_view op, const Value& value, bool flat) {
  const Tensor matches = compare("find", x, op, value);
  return flat ? matches.flatten().nonzero().squeeze(1) : column_major(matches.nonzero());
}

Tensor indices(const char* name, const Tensor& x, SymsumPredicate test, bool flat) {
  const abi::Matches matches(name, x, test, abi::threads());
  const int64_t rows = matches.count();
  const Tensor out = flat ? allocate(x, {rows}, at::kLong)
                          : allocate_strided({rows, x.dim()}, {1, rows}, at::kLong);
  matches.write(abi::out(out));
  return out;
}

template <class Value>
Tensor find_cpu(const Tensor& x, std::string_view op, const Value& value, bool flat) {
  const auto test = predicate("find", x, op, number("find", x, value));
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

template <class Value>
Tensor count_meta(const Tensor& x, std::string_view op, const Value& value) {
  parse("count", x, op);
  check_value("count", x, value);
  return allocate(x, {}, at::kLong);
}

template <class Value>
Tensor count_composite(const Tensor& x, std::string_view op, const Value& value) {
  return compare("count", x, op, value).sum(at::kLong);
}

template <class Value>
Tensor count_cpu(const Tensor& x, std::string_view op, const Value& value) {
  const auto test = predicate("count", x, op, number("count", x, value));
  if (!test) return count_composite(x, op, value);
  Tensor out = allocate(x, {}, at::kLong);
  *out.mutable_data_ptr<int64_t>() = abi::count("count", x, *test, abi::threads());
  return out;
}

template <class Value>
void define_comparisons(torch::Library& library, const std::string& overload,
                        const std::string& type) {
  const std::string arguments = "(Tensor x, str op, " + type + " value";
  Definition(library, "find" + overload, arguments + ", *, bool flat=False) -> Tensor",
             {at::Tag::dynamic_output_shape})
      .on(Key::CPU, find_cpu<Value>)
      .on(Key::CompositeExplicitAutograd, find_composite<Value>)
      .not_differentiable();
  Definition(library, "count" + overload, arguments + ") -> Tensor")
      .on(Key::CPU, count_cpu<Value>)
      .on(Key::Meta, count_meta<Value>)
      .on(Key::CompositeExplicitAutograd, count_composite<Value>)
      .on(Key::FuncTorchBatchedDecomposition, count_composite<Value>)
      .not_differentiable();
}

// The sizes of `nonzero` and `find` depend on the data, so Python gives them their fake kernels.
void define(torch::Library& library) {
  Definition(library, "nonzero", "(Tensor x) -> Tensor", {at::Tag::dynamic_output_shape})
      .on(Key::CPU, nonzero_cpu)
      .on(Key::CompositeExplicitAutograd, nonzero_composite)
      .not_differentiable();
  // Overloads are tried in this order, and a one-element tensor would pass for a Scalar.
  define_comparisons<Tensor>(library, ".Tensor", "Tensor");
  define_comparisons<Scalar>(library, "", "Scalar");
}

}  // namespace search

at::Tensor nonzero(const at::Tensor& x) {
  return via_dispatcher<search::nonzero_cpu>("nonzero", x);
}

at::Tensor find(const at::Tensor& x, std::string_view op, const at::Scalar& value, bool flat) {
  return via_dispatcher<search::find_cpu<at::Scalar>>("find", x, op, value, flat);
}

at::Tensor count(const at::Tensor& x, std::string_view op, const at::Scalar& value) {
  return via_dispatcher<search::count_cpu<at::Scalar>>("count", x, op, value);
}

std::vector<at::Tensor> where(const at::Tensor& condition) {
  return symsum::nonzero(condition.dim() == 0 ? condition.unsqueeze(0) : condition).unbind(1);
}

}  // namespace symsum
