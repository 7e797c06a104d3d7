#pragma once

#include <ATen/ops/arange.h>

#include "../formula.h"

namespace symsum::activation::sorted {

inline Spec parse(int64_t dim, std::string_view pairs, bool descending) {
  TORCH_CHECK(pairs == "halves" || pairs == "adjacent",
              "maxmin: pairs must be 'halves' or 'adjacent', got '", pairs, "'");
  return {SYMSUM_RULE_MAXMIN, dim, double(pairs == "adjacent"), double(descending)};
}

inline void check(const Spec& spec, const c10::SymInt& channels) {
  TORCH_CHECK(channels % 2 == 0, "maxmin: dim ", spec.dim, " has an odd number of channels, ",
              channels);
}

inline bool adjacent(const Spec& spec) { return spec.a != 0; }

/// Where an element changes places with its partner.
inline Tensor swaps(const Spec& spec, const Tensor& x) {
  const int64_t axis = axis_of(spec.traits().op, x, spec.dim);
  const c10::SymInt channels = x.sym_size(axis);
  Tensor channel = at::arange(c10::Scalar(channels), x.options().dtype(at::kLong));
  for (int64_t later = axis + 1; later < x.dim(); ++later) channel = channel.unsqueeze(-1);
  const Tensor first =
      adjacent(spec) ? channel.remainder(2) == 0 : channel < c10::Scalar(channels / 2);
  const Tensor larger = spec.b != 0 ? first : first.logical_not(), partner = formula::roll(spec, x);
  const Tensor high = at::where(larger, x, partner), low = at::where(larger, partner, x);
  return (low <= high).logical_not() & (high == high);
}

inline Parts slopes(const Spec& spec, const Tensor& x, const Parts& by) {
  const Tensor swap = swaps(spec, x);
  return {formula::unless(swap, by.stay), formula::only(swap, by.cross)};
}

inline Parts parts(const Spec& spec, const Tensor& x) { return slopes(spec, x, {x, x}); }

inline constexpr Traits kTraits{.id = SYMSUM_RULE_MAXMIN,
                                .op = "maxmin",
                                .arguments = "int dim=1, str pairs='halves', bool descending=True",
                                .node = "MaxminBackward",
                                .takes_integers = true,
                                .check = check,
                                .adjacent = adjacent,
                                .parts = parts,
                                .slopes = slopes};

}  // namespace symsum::activation::sorted
