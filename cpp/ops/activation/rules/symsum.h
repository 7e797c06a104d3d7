#pragma once

#include "../formula.h"

namespace symsum::activation::plain {

inline Spec parse(int64_t dim) { return {SYMSUM_RULE_SYMSUM, dim}; }

inline Parts parts(const Spec&, const Tensor& x) { return {x.clamp_min(0), x.clamp_max(0)}; }

inline Parts slopes(const Spec&, const Tensor& x, const Parts& by) {
  return {formula::unless(x < 0, at::where(x == 0, by.stay * 0.5, by.stay)),
          formula::unless(x > 0, at::where(x == 0, by.cross * 0.5, by.cross))};
}

inline constexpr Traits kTraits{.id = SYMSUM_RULE_SYMSUM,
                                .op = "symsum",
                                .arguments = "int dim=1",
                                .node = "SymsumBackward",
                                .takes_integers = true,
                                .parts = parts,
                                .slopes = slopes};

}  // namespace symsum::activation::plain
