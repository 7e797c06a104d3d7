// The activations: their arguments, schemas and public functions.
#include <symsum/ops.h>

#include "activation/operator.h"

namespace symsum {
namespace activation {

Spec parse_symsum(int64_t dim) { return {SYMSUM_RULE_SYMSUM, dim}; }

Spec parse_soft(int64_t dim, double beta, double threshold) {
  return {SYMSUM_RULE_SOFT_SYMSUM, dim, beta, threshold};
}

Spec parse_shrink(int64_t dim, double scale) {
  return {SYMSUM_RULE_SOFTSHRINK_HARDTANH, dim, scale};
}

Spec parse_maxmin(int64_t dim, std::string_view pairs, bool descending) {
  TORCH_CHECK(pairs == "halves" || pairs == "adjacent",
              "maxmin: pairs must be 'halves' or 'adjacent', got '", pairs, "'");
  return {SYMSUM_RULE_MAXMIN, dim, double(pairs == "adjacent"), double(descending)};
}

using Symsum = Operator<SYMSUM_RULE_SYMSUM, parse_symsum>;
using Soft = Operator<SYMSUM_RULE_SOFT_SYMSUM, parse_soft>;
using Shrink = Operator<SYMSUM_RULE_SOFTSHRINK_HARDTANH, parse_shrink>;
using Maxmin = Operator<SYMSUM_RULE_MAXMIN, parse_maxmin>;

void define(torch::Library& library) {
  Symsum::define(library, "int dim=1");
  Soft::define(library, "int dim=1, float beta=3.0, float threshold=20.0");
  Shrink::define(library, "int dim=1, float scale=1.0");
  Maxmin::define(library, "int dim=1, str pairs='halves', bool descending=True");
  Vjp::define(library);
  Jvp::define(library);
  mask::define(library);
}

}  // namespace activation

at::Tensor symsum(const at::Tensor& x, int64_t dim) { return activation::Symsum::call(x, dim); }

at::Tensor& symsum_(at::Tensor& x, int64_t dim) { return activation::Symsum::call_(x, dim); }

at::Tensor soft_symsum(const at::Tensor& x, int64_t dim, double beta, double threshold) {
  return activation::Soft::call(x, dim, beta, threshold);
}

at::Tensor softshrink_hardtanh(const at::Tensor& x, int64_t dim, double scale) {
  return activation::Shrink::call(x, dim, scale);
}

at::Tensor& softshrink_hardtanh_(at::Tensor& x, int64_t dim, double scale) {
  return activation::Shrink::call_(x, dim, scale);
}

at::Tensor maxmin(const at::Tensor& x, int64_t dim, std::string_view pairs, bool descending) {
  return activation::Maxmin::call(x, dim, pairs, descending);
}

at::Tensor& maxmin_(at::Tensor& x, int64_t dim, std::string_view pairs, bool descending) {
  return activation::Maxmin::call_(x, dim, pairs, descending);
}

}  // namespace symsum
