// `sum`, `mean` and `count_nonzero`.
#include <ATen/ops/real.h>
#include <symsum/ops.h>

#include "../support/abi.h"
#include "../support/autograd.h"
#include "../support/tensors.h"

namespace symsum {
namespace reduce {

using at::Tensor;
using Dims = at::OptionalIntArrayRef;
using Dtype = std::optional<at::ScalarType>;
/// For each axis, whether it is reduced.
using Reduced = c10::SmallVector<bool, 8>;

Reduced reduced_axes(const char* op, const at::Tensor& x, Dims dims) {
  check_strided(op, x);
  const bool all = !dims || dims->empty();
  Reduced reduced(std::max<int64_t>(x.dim(), 1), all);
  for (const int64_t dim : dims.value_or(at::IntArrayRef())) {
    const int64_t axis = axis_of(op, x, dim);
    TORCH_CHECK(!reduced[axis], op, ": dim ", axis, " appears multiple times in the list of dims");
    reduced[axis] = true;
  }
  return reduced;
}

SymSizes result_sizes(const at::Tensor& x, const Reduced& reduced, bool keepdim) {
  SymSizes sizes;
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    if (!reduced[axis] || keepdim) sizes.push_back(reduced[axis] ? 1 : x.sym_size(axis));
  }
  return sizes;
}

/// Torch converts the input to the result's dtype first. Whether skipping that loses nothing.
bool sums_directly(at::ScalarType from, at::ScalarType to) {
  if (!abi::dtype(from) || !abi::dtype(to) || to == at::kBool) return false;
  if (abi::is_float(from))
    return from == to || (abi::is_float(to) && elementSize(to) > elementSize(from));
  return !abi::is_float(to) || (from != at::kLong && elementSize(to) >= 4);
}

Tensor allocate_result(const char* op, const Tensor& x, Dims dims, bool keepdim,
                       at::ScalarType dtype) {
  return allocate(x, result_sizes(x, reduced_axes(op, x, dims), keepdim), dtype);
}

void run(const char* op, decltype(symsum_sum) kernel, const Tensor& x, Dims dims,
         const Tensor& out) {
  const at::IntArrayRef list = dims.value_or(at::IntArrayRef());
  abi::check(op, kernel(abi::in(x), list.data(), list.size(), abi::out(out), abi::threads()));
}

template <bool mean>
struct Sum {
  static constexpr const char* kName = mean ? "mean" : "sum";

  static Tensor meta(const Tensor& x, Dims dims, bool keepdim, Dtype dtype) {
    const bool integral = at::isIntegralType(dtype.value_or(x.scalar_type()), /*includeBool=*/true);
    TORCH_CHECK(!mean || !integral, "mean: the ", dtype ? "dtype" : "input",
                " must be floating point or complex, got ", dtype.value_or(x.scalar_type()));
    return allocate_result(kName, x, dims, keepdim,
                           dtype.value_or(integral ? at::kLong : x.scalar_type()));
  }

  static Tensor composite(const Tensor& x, Dims dims, bool keepdim, Dtype dtype) {
    const Tensor out = meta(x, dims, keepdim, dtype);
    // Not every consumer of the formula takes "no dims" to mean all of them.
    const auto reduced = reduced_axes(kName, x, dims);
    at::DimVector axes;
    for (int64_t axis = 0; axis < x.dim(); ++axis) {
      if (reduced[axis]) axes.push_back(axis);
    }
    const at::IntArrayRef list = axes;
    const Tensor result = mean ? x.mean(list, keepdim, dtype) : x.sum(list, keepdim, dtype);
    return result.to(out.dtype()).contiguous();
  }

  static Tensor cpu(const Tensor& x, Dims dims, bool keepdim, Dtype dtype) {
    Tensor out = meta(x, dims, keepdim, dtype);
    const at::ScalarType to = out.scalar_type();
    if (!abi::dtype(to) || to == at::kBool) return composite(x, dims, keepdim, dtype);
    if (mean && at::isReducedFloatingType(to) && x.scalar_type() != to) {
      // Torch takes this mean in float32, and rounds only the result.
      return out.copy_(cpu(x, dims, keepdim, at::kFloat));
    }
    run(kName, mean ? symsum_mean : symsum_sum, sums_directly(x.scalar_type(), to) ? x : x.to(to),
        dims, out);
    return out;
  }

  static Tensor call(const Tensor& x, Dims dims, bool keepdim, Dtype dtype) {
    return via_dispatcher<cpu>(kName, x, dims, keepdim, dtype);
  }

  // Saved: the input's sizes; then its dtype, keepdim, and which axes were reduced.
  static autograd::Tensors backward(const autograd::Call& call) {
    const auto& sizes = call.saved.sizes;
    const auto& ints = call.saved.ints;
    Tensor grad = call.grad;
    c10::SymInt terms = 1;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (!ints[2 + axis]) continue;
      terms *= sizes[axis];
      if (!ints[1]) grad = grad.unsqueeze(axis);
    }
    if (mean) grad = grad.div(c10::Scalar(terms));
    const auto dtype = static_cast<at::ScalarType>(ints[0]);
    if (grad.is_complex() && !at::isComplexType(dtype)) grad = at::real(grad);
    return {grad.to(dtype).expand_symint(sizes)};
  }

  static Tensor differentiable(const Tensor& x, Dims dims, bool keepdim, Dtype dtype) {
    Tensor out = autograd::below([&] { return call(x, dims, keepdim, dtype); });
    if (!out.is_floating_point() && !out.is_complex()) return out;
    if (autograd::tracks(x)) {
      autograd::Saved saved{.sizes = x.sym_sizes().vec(),
                            .ints = {static_cast<int64_t>(x.scalar_type()), keepdim}};
      for (const bool reduced : reduced_axes(kName, x, dims)) saved.ints.push_back(reduced);
      autograd::attach(out, mean ? "SymsumMeanBackward" : "SymsumSumBackward", backward, {x},
                       std::move(saved));
    }
    if (const Tensor& tangent = autograd::tangent(x); tangent.defined()) {
      autograd::set_tangent(out, call(tangent, dims, keepdim, dtype));
    }
    return out;
  }

  /// Under CUDA's autocast, torch's `sum` of halves is float32. Its `mean` is not.
  static Tensor autocast(const Tensor& x, Dims dims, bool keepdim, Dtype dtype) {
    const c10::impl::ExcludeDispatchKeyGuard below(Key::AutocastCUDA);
    const bool widens = !mean && !dtype && at::isReducedFloatingType(x.scalar_type());
    return call(x, dims, keepdim, widens ? at::kFloat : dtype);
  }

  static void define(torch::Library& library) {
    Definition(
        library, kName,
        "(Tensor x, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor")
        .on(Key::CPU, cpu)
        .on(Key::Meta, meta)
        .on(Key::CompositeExplicitAutograd, composite)
        .on(Key::AutocastCUDA, autocast)
        .on(Key::Autograd, differentiable);
  }
};

Tensor count_meta(const Tensor& x, Dims dims) {
  return allocate_result("count_nonzero", x, dims, /*keepdim=*/false, at::kLong);
}

Tensor count_composite(const Tensor& x, Dims dims) {
  reduced_axes("count_nonzero", x, dims);
  return Sum<false>::composite(x.to(at::kBool).to(at::kLong), dims, /*keepdim=*/false,
                               std::nullopt);
}

Tensor count_cpu(const Tensor& x, Dims dims) {
  if (!abi::dtype(x.scalar_type())) return count_composite(x, dims);
  Tensor out = count_meta(x, dims);
  // With one result, counting bits beats adding lanes.
  if (out.dim() == 0) return count(x, "!=", 0);
  run("count_nonzero", symsum_count_nonzero, x, dims, out);
  return out;
}

void define(torch::Library& library) {
  Sum<false>::define(library);
  Sum<true>::define(library);
  Definition(library, "count_nonzero", "(Tensor x, int[1]? dim=None) -> Tensor")
      .on(Key::CPU, count_cpu)
      .on(Key::Meta, count_meta)
      .on(Key::CompositeExplicitAutograd, count_composite)
      .not_differentiable();
}

}  // namespace reduce

at::Tensor sum(const at::Tensor& x, reduce::Dims dim, bool keepdim, reduce::Dtype dtype) {
  return reduce::Sum<false>::call(x, dim, keepdim, dtype);
}

at::Tensor mean(const at::Tensor& x, reduce::Dims dim, bool keepdim, reduce::Dtype dtype) {
  return reduce::Sum<true>::call(x, dim, keepdim, dtype);
}

at::Tensor count_nonzero(const at::Tensor& x, reduce::Dims dim) {
  return via_dispatcher<reduce::count_cpu>("count_nonzero", x, dim);
}

}  // namespace symsum
