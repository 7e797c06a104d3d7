// The ops under the switch. This table drives `skip`, `compare`, the tests and the docs.
#pragma once

#include <ATen/ops/count_nonzero_cpu_dispatch.h>
#include <ATen/ops/mean_cpu_dispatch.h>
#include <ATen/ops/nonzero_cpu_dispatch.h>
#include <ATen/ops/sum_cpu_dispatch.h>
#include <ATen/ops/where_cpu_dispatch.h>

#include "override.h"
#include "reductions.h"
#include "searches.h"

namespace symsum::overrides {

/// Each row: the override, its name and threshold, and the kernels that it stands in for. Those are
/// called directly, since going through the dispatcher again would show on a small call.
inline const std::vector<Row*>& table() {
  namespace cpu = at::cpu;
  static const auto& rows = *new std::vector{
      Override<sum<false>>::row("sum", 2048, {"sum.dim_IntList", cpu::sum},
                                {"sum.IntList_out", cpu::sum_outf}),
      Override<sum<true>>::row("mean", 100, {"mean.dim", cpu::mean}, {"mean.out", cpu::mean_outf}),
      Override<count_nonzero>::row("count_nonzero", 1024,
                                   {"count_nonzero.dim_IntList", cpu::count_nonzero}),
      Override<nonzero>::row("nonzero", 4096, {"nonzero", cpu::nonzero},
                             {"nonzero.out", cpu::nonzero_outf}),
      Override<where>::row("where", 4096, {"where.self", cpu::where},
                           {"where.self_out", cpu::where_outf}),
  };
  return rows;
}

}  // namespace symsum::overrides
