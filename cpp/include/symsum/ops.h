// The operators of symsum for libtorch. Each calls `torch.ops.symsum.NAME` through the dispatcher,
// so it has autograd and runs on any device. docs/operators.md defines them.
#pragma once

#include <ATen/core/Tensor.h>
#include <symsum/accelerate.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace symsum {

/// `max(x, 0) + roll(min(x, 0), C / 2)` over the `C` channels of `dim`.
at::Tensor symsum(const at::Tensor& x, int64_t dim = 1);
at::Tensor& symsum_(at::Tensor& x, int64_t dim = 1);

/// `softplus(x) - roll(softplus(-x), C / 2)`.
at::Tensor soft_symsum(const at::Tensor& x, int64_t dim = 1, double beta = 3.0,
                       double threshold = 20.0);

/// `hardtanh(x) + scale * roll(softshrink(x, 1), C / 2)`.
at::Tensor softshrink_hardtanh(const at::Tensor& x, int64_t dim = 1, double scale = 1.0);
at::Tensor& softshrink_hardtanh_(at::Tensor& x, int64_t dim = 1, double scale = 1.0);

/// Sorts each pair of channels. `pairs` is "halves" or "adjacent".
at::Tensor maxmin(const at::Tensor& x, int64_t dim = 1, std::string_view pairs = "halves",
                  bool descending = true);
at::Tensor& maxmin_(at::Tensor& x, int64_t dim = 1, std::string_view pairs = "halves",
                    bool descending = true);

/// As `at::sum` and `at::mean`. No dims, or an empty list, means all.
at::Tensor sum(const at::Tensor& x, at::OptionalIntArrayRef dim = std::nullopt,
               bool keepdim = false, std::optional<at::ScalarType> dtype = std::nullopt);
at::Tensor mean(const at::Tensor& x, at::OptionalIntArrayRef dim = std::nullopt,
                bool keepdim = false, std::optional<at::ScalarType> dtype = std::nullopt);

/// `exp(-gamma * ((x1 - x2) ** 2).sum(-1))`. A tensor `gamma` has one element.
at::Tensor paired_rbf(const at::Tensor& x1, const at::Tensor& x2, double gamma);
at::Tensor paired_rbf(const at::Tensor& x1, const at::Tensor& x2, const at::Tensor& gamma);

/// `(x1 * x2).sum(-1)`.
at::Tensor paired_linear(const at::Tensor& x1, const at::Tensor& x2);

/// `paired_rbf` where `gamma > 1e-6`, else `paired_linear`.
at::Tensor paired_kernel(const at::Tensor& x1, const at::Tensor& x2, double gamma);
at::Tensor paired_kernel(const at::Tensor& x1, const at::Tensor& x2, const at::Tensor& gamma);

/// As `at::nonzero` and `at::count_nonzero`.
at::Tensor nonzero(const at::Tensor& x);
at::Tensor count_nonzero(const at::Tensor& x, at::OptionalIntArrayRef dim = std::nullopt);

/// `nonzero(x op value)`, or with `flat` the row-major positions. `op` is "==", "!=", "<", "<=",
/// ">" or ">=".
at::Tensor find(const at::Tensor& x, std::string_view op, const at::Scalar& value,
                bool flat = false);

/// `count_nonzero(x op value)`.
at::Tensor count(const at::Tensor& x, std::string_view op, const at::Scalar& value);

/// As `at::where`.
std::vector<at::Tensor> where(const at::Tensor& condition);
at::Tensor where(const at::Tensor& condition, const at::Tensor& a, const at::Tensor& b);
at::Tensor where(const at::Tensor& condition, const at::Scalar& a, const at::Tensor& b);
at::Tensor where(const at::Tensor& condition, const at::Tensor& a, const at::Scalar& b);
at::Tensor where(const at::Tensor& condition, const at::Scalar& a, const at::Scalar& b);

namespace detail {
// Including this header keeps the library linked, even in a program that only looks the
// operators up by name.
bool registered();
inline const bool keep_linked = registered();
}  // namespace detail

}  // namespace symsum
#pragma GCC visibility pop
