// The activations: their registration and public functions.
#include <symsum/ops.h>

#include "activation/operator.h"
#include "activation/rules/maxmin.h"
#include "activation/rules/soft_symsum.h"
#include "activation/rules/softshrink_hardtanh.h"
#include "activation/rules/symsum.h"

namespace symsum {
namespace activation {

using Symsum = Operator<plain::kTraits, plain::parse>;
using Soft = Operator<soft::kTraits, soft::parse>;
using Shrink = Operator<shrink::kTraits, shrink::parse>;
using Maxmin = Operator<sorted::kTraits, sorted::parse>;

constexpr auto kAll = []<class... Each>(Each...) {
  return std::array{std::pair{&Each::kOwn, &Each::define}...};
}(Symsum(), Soft(), Shrink(), Maxmin());

const Traits& traits_of(int64_t id) {
  for (const auto& [traits, _] : kAll) {
    if (traits->id == id) return *traits;
  }
  TORCH_CHECK(false, "symsum: unknown activation rule ", id);
}

/// Each one's id by its name, from which Python learns of them.
c10::Dict<std::string, int64_t> ids() {
  c10::Dict<std::string, int64_t> ids;
  for (const auto& [traits, _] : kAll) ids.insert(traits->op, static_cast<int64_t>(traits->id));
  return ids;
}

void define(torch::Library& library) {
  for (const auto& [_, define] : kAll) define(library);
  library.def("_activations() -> Dict(str, int)", ids);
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
