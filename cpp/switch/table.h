// The ops under the switch. This table drives `skip`, `compare`, the tests and the docs.
#pragma once

#include <ATen/ops/_index_put_impl_cpu_dispatch.h>
#include <ATen/ops/add_cpu_dispatch.h>
#include <ATen/ops/all_cpu_dispatch.h>
#include <ATen/ops/amax_cpu_dispatch.h>
#include <ATen/ops/amin_cpu_dispatch.h>
#include <ATen/ops/aminmax_cpu_dispatch.h>
#include <ATen/ops/any_cpu_dispatch.h>
#include <ATen/ops/argmax_cpu_dispatch.h>
#include <ATen/ops/argmin_cpu_dispatch.h>
#include <ATen/ops/bitwise_and_cpu_dispatch.h>
#include <ATen/ops/bitwise_or_cpu_dispatch.h>
#include <ATen/ops/bitwise_xor_cpu_dispatch.h>
#include <ATen/ops/count_nonzero_cpu_dispatch.h>
#include <ATen/ops/div_cpu_dispatch.h>
#include <ATen/ops/eq_cpu_dispatch.h>
#include <ATen/ops/ge_cpu_dispatch.h>
#include <ATen/ops/gt_cpu_dispatch.h>
#include <ATen/ops/index_cpu_dispatch.h>
#include <ATen/ops/isfinite_native.h>
#include <ATen/ops/isinf_native.h>
#include <ATen/ops/isnan_cpu_dispatch.h>
#include <ATen/ops/le_cpu_dispatch.h>
#include <ATen/ops/linalg_vector_norm_cpu_dispatch.h>
#include <ATen/ops/lt_cpu_dispatch.h>
#include <ATen/ops/masked_fill_cpu_dispatch.h>
#include <ATen/ops/masked_fill_native.h>
#include <ATen/ops/masked_scatter_cpu_dispatch.h>
#include <ATen/ops/masked_select_cpu_dispatch.h>
#include <ATen/ops/max_cpu_dispatch.h>
#include <ATen/ops/max_pool2d_with_indices_backward_cpu_dispatch.h>
#include <ATen/ops/max_pool2d_with_indices_cpu_dispatch.h>
#include <ATen/ops/mean_cpu_dispatch.h>
#include <ATen/ops/min_cpu_dispatch.h>
#include <ATen/ops/mul_cpu_dispatch.h>
#include <ATen/ops/native_batch_norm_backward_cpu_dispatch.h>
#include <ATen/ops/native_batch_norm_cpu_dispatch.h>
#include <ATen/ops/ne_cpu_dispatch.h>
#include <ATen/ops/nonzero_cpu_dispatch.h>
#include <ATen/ops/std_cpu_dispatch.h>
#include <ATen/ops/std_mean_cpu_dispatch.h>
#include <ATen/ops/sub_cpu_dispatch.h>
#include <ATen/ops/sum_cpu_dispatch.h>
#include <ATen/ops/var_cpu_dispatch.h>
#include <ATen/ops/var_mean_cpu_dispatch.h>
#include <ATen/ops/where_cpu_dispatch.h>

#include "arithmetic.h"
#include "batch_norm.h"
#include "copies.h"
#include "extremes.h"
#include "masks.h"
#include "override.h"
#include "pooling.h"
#include "reductions.h"
#include "searches.h"
#include "selections.h"
#include "spreads.h"

namespace symsum::overrides {

// The rows of the ops that come in families.
#define SYMSUM_COMPARISON(op, id)                                                \
  new Row(#op, 4096,                                                             \
          {Override<compare_with<SYMSUM_COMPARISON_##id, at::Scalar>>::with_out< \
               #op ".Scalar", cpu::op, #op ".Scalar_out", cpu::op##_outf>,       \
           Override<compare_with<SYMSUM_COMPARISON_##id, Tensor>>::with_out<     \
               #op ".Tensor", cpu::op, #op ".Tensor_out", cpu::op##_outf>})
#define SYMSUM_LOGIC(op, id) \
  new Row(#op, 16384, {Override<combine<SYMSUM_LOGIC_##id>>::of<#op ".Tensor", cpu::op>})
#define SYMSUM_TEST(op)                                                                            \
  new Row(                                                                                         \
      #op, 4096,                                                                                   \
      {Override<test_whole<symsum_##op>>::of<#op, cpu::op>,                                        \
       Override<test_dim<symsum_##op>>::with_out<#op ".dim", cpu::op, #op ".out", cpu::op##_outf>, \
       Override<test_dims<symsum_##op>>::of<#op ".dims", cpu::op>})

/// Each row: its name and threshold, and its overrides with the kernels that they stand in for.
/// They are never freed, since other threads may run ops while the process exits.
inline const std::vector<Row*>& table() {
  namespace cpu = at::cpu;
  namespace native = at::native;
  static const auto& rows = *new std::vector{
      new Row("sum", 2048,
              {Override<sum<false>>::with_out<"sum.dim_IntList", cpu::sum, "sum.IntList_out",
                                              cpu::sum_outf>}),
      new Row("mean", 100,
              {Override<sum<true>>::with_out<"mean.dim", cpu::mean, "mean.out", cpu::mean_outf>}),
      new Row("count_nonzero", 1024,
              {Override<count_nonzero>::of<"count_nonzero.dim_IntList", cpu::count_nonzero>}),
      new Row(
          "nonzero", 4096,
          {Override<nonzero>::with_out<"nonzero", cpu::nonzero, "nonzero.out", cpu::nonzero_outf>}),
      new Row(
          "where", 4096,
          {Override<where>::with_out<"where.self", cpu::where, "where.self_out", cpu::where_outf>}),
      SYMSUM_COMPARISON(eq, EQ),
      SYMSUM_COMPARISON(ne, NE),
      SYMSUM_COMPARISON(lt, LT),
      SYMSUM_COMPARISON(le, LE),
      SYMSUM_COMPARISON(gt, GT),
      SYMSUM_COMPARISON(ge, GE),
      new Row("isnan", 4096, {Override<classify<SYMSUM_CLASS_NAN>>::of<"isnan", cpu::isnan>}),
      new Row("isinf", 2048,
              {Override<classify<SYMSUM_CLASS_INFINITE>>::of<"isinf", native::isinf, kGeneric>}),
      new Row(
          "isfinite", 2048,
          {Override<classify<SYMSUM_CLASS_FINITE>>::of<"isfinite", native::isfinite, kComposite>}),
      SYMSUM_LOGIC(bitwise_and, AND),
      SYMSUM_LOGIC(bitwise_or, OR),
      SYMSUM_LOGIC(bitwise_xor, XOR),
      SYMSUM_TEST(any),
      SYMSUM_TEST(all),
      new Row("index", 4096, {Override<index>::of<"index.Tensor", cpu::index>}),
      new Row("index_put", 4096,
              {Override<index_put>::of<"_index_put_impl_", cpu::_index_put_impl_>}),
      new Row("masked_select", 4096,
              {Override<masked_select>::with_out<"masked_select", cpu::masked_select,
                                                 "masked_select.out", cpu::masked_select_outf>}),
      new Row("masked_scatter", 8192,
              {Override<masked_scatter>::of<"masked_scatter_", cpu::masked_scatter_>}),
      new Row(
          "masked_fill", 4096,
          {Override<masked_fill_in_place<at::Scalar>>::of<"masked_fill_.Scalar", cpu::masked_fill_>,
           Override<masked_fill_in_place<Tensor>>::of<"masked_fill_.Tensor", cpu::masked_fill_>,
           Override<masked_fill>::of<"masked_fill.Scalar", native::masked_fill, kGeneric>}),
      new Row("copy", 8192, {Override<copy>::of<"copy_", native::copy_, kGeneric>}),
      new Row("argmax", 4096, {Override<position<symsum_argmax>>::of<"argmax", cpu::argmax>}),
      new Row("argmin", 4096, {Override<position<symsum_argmin>>::of<"argmin", cpu::argmin>}),
      new Row("max", 4096, {Override<value_and_position<symsum_argmax>>::of<"max.dim", cpu::max>}),
      new Row("min", 4096, {Override<value_and_position<symsum_argmin>>::of<"min.dim", cpu::min>}),
      new Row("amax", 16384, {Override<bound<true>>::of<"amax", cpu::amax>}),
      new Row("amin", 16384, {Override<bound<false>>::of<"amin", cpu::amin>}),
      new Row("aminmax", 2048, {Override<both_bounds>::of<"aminmax", cpu::aminmax>}),
      new Row("var", 1024,
              {Override<spread<false>>::of<"var.correction", cpu::var>,
               Override<spread_and_mean<false>>::of<"var_mean.correction", cpu::var_mean>}),
      new Row("std", 1024,
              {Override<spread<true>>::of<"std.correction", cpu::std>,
               Override<spread_and_mean<true>>::of<"std_mean.correction", cpu::std_mean>}),
      new Row("norm", 1024, {Override<norm>::of<"linalg_vector_norm", cpu::linalg_vector_norm>}),
      new Row("add", 32768, {Override<scaled<SYMSUM_ARITHMETIC_ADD>>::of<"add.Tensor", cpu::add>}),
      new Row("sub", 32768, {Override<scaled<SYMSUM_ARITHMETIC_SUB>>::of<"sub.Tensor", cpu::sub>}),
      new Row("mul", 32768,
              {Override<arithmetic<SYMSUM_ARITHMETIC_MUL>>::of<"mul.Tensor", cpu::mul>}),
      new Row("div", 32768,
              {Override<arithmetic<SYMSUM_ARITHMETIC_DIV>>::of<"div.Tensor", cpu::div>}),
      new Row("max_pool2d", 8192,
              {Override<max_pool>::of<"max_pool2d_with_indices", cpu::max_pool2d_with_indices>,
               Override<max_pool_backward>::of<"max_pool2d_with_indices_backward",
                                               cpu::max_pool2d_with_indices_backward>}),
      new Row("batch_norm", 8192,
              {Override<batch_norm>::of<"native_batch_norm", cpu::native_batch_norm>,
               Override<batch_norm_backward>::of<"native_batch_norm_backward",
                                                 cpu::native_batch_norm_backward>}),
  };
  return rows;
}

#undef SYMSUM_COMPARISON
#undef SYMSUM_LOGIC
#undef SYMSUM_TEST

}  // namespace symsum::overrides
