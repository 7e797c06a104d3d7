// The overrides of batch normalisation, which instance normalisation reaches too.
#pragma once

#include <numeric>

#include "thresholds.h"

namespace symsum::overrides {

using Optional = const std::optional<Tensor>&;

inline bool is_given(Optional x) { return x && x->defined(); }

/// A float for each channel, in a tensor that may be absent.
struct PerChannel {
  PerChannel(Optional tensor) {
    if (!is_given(tensor)) return;
    dtype = tensor->scalar_type();
    data = static_cast<char*>(const_cast<void*>(tensor->const_data_ptr()));
    step = tensor->stride(0) * tensor->element_size();
  }

  [[gnu::noinline]] double get(int64_t channel, double otherwise = 0) const {
    if (!data) return otherwise;
    return AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, dtype, "get", [&] {
      return static_cast<double>(*reinterpret_cast<scalar_t*>(data + channel * step));
    });
  }

  /// The tensor must have been asked for its `mutable_data_ptr`.
  [[gnu::noinline]] void set(int64_t channel, double value) const {
    if (!data) return;
    AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, dtype, "set", [&] {
      *reinterpret_cast<scalar_t*>(data + channel * step) = static_cast<scalar_t>(value);
    });
  }

  at::ScalarType dtype = at::kFloat;
  char* data = nullptr;
  int64_t step = 0;
};

/// The dtype that the parameters share: that of `x`, or float32 if that is a half. Throws
/// otherwise.
inline at::ScalarType parameter_dtype(const Tensor& x,
                                      std::initializer_list<const std::optional<Tensor>*> all) {
  std::optional<at::ScalarType> dtype;
  for (const auto* each : all) {
    if (!is_given(*each)) continue;
    const Tensor& parameter = **each;
    dtype = dtype.value_or(parameter.scalar_type());
    TORCH_CHECK(parameter.dtype() == *dtype && parameter.sizes() == x.sizes().slice(1, 1));
  }
  TORCH_CHECK(!dtype || dtype == x.scalar_type() ||
              (dtype == at::kFloat && at::isReducedFloatingType(x.scalar_type())));
  return dtype.value_or(x.scalar_type());
}

/// The format that a tensor is contiguous in, if any.
inline std::optional<at::MemoryFormat> exact_format(const Tensor& x) {
  using Format = at::MemoryFormat;
  for (const auto format : {Format::Contiguous, Format::ChannelsLast3d, Format::ChannelsLast}) {
    if (x.is_contiguous(format)) return format;
  }
  return std::nullopt;
}

/// A result like `x`. Torch has a kernel for when the other arguments are `tidy` too, which picks
/// the format in its own way.
inline Tensor like_input(const Tensor& x, bool tidy) {
  const auto exact = tidy ? exact_format(x) : std::nullopt;
  return in_format(x.sizes(), x.scalar_type(), exact.value_or(x.suggest_memory_format()));
}

inline Outcomes<3> batch_norm(Attempt& call, const Tensor& x, Optional weight, Optional bias,
                              Optional running_mean, Optional running_var, bool training,
                              double momentum, double eps) {
  if (call.is_small(x.numel())) return kSmall;
  if (!abi::is_float(x.scalar_type())) return kDtype;
  const int64_t count = x.size(1), terms = x.numel() / count;
  const bool running = is_given(running_mean);
  if (running != is_given(running_var) || !(eps > 0) || (training ? terms < 2 : !running))
    return kArguments;
  const NormPass pass = training ? NormPass::kTraining : NormPass::kEvaluation;
  if (!call.reaches(batch_norm_threshold(x, pass))) return kTorchIsFast;
  const auto parameters = {&weight, &bias, &running_mean, &running_var};
  // Torch updates the statistics before it reads the rest.
  for (const auto* each : {&weight, &bias}) {
    if (!training || !running || !is_given(*each)) continue;
    if ((*each)->is_alias_of(*running_mean) || (*each)->is_alias_of(*running_var)) return kOut;
  }
  const at::ScalarType dtype = parameter_dtype(x, parameters);
  const Tensor out = like_input(x, std::ranges::all_of(parameters, [](const auto* each) {
                                  return !is_given(*each) || (*each)->is_contiguous();
                                }));
  const Tensor saved_mean = call.result({training * count}, dtype),
               saved_inverse = call.result({training * count}, dtype);

  Tensor means = running_mean.value_or(Tensor()), variances = running_var.value_or(Tensor());
  if (training) {
    at::DimVector dims(x.dim() - 1);
    std::iota(dims.begin(), dims.end(), 1);
    dims[0] = 0;
    means = call.result({count}, at::kDouble), variances = call.result({count}, at::kDouble);
    run(symsum_variance(abi::in(x), dims.data(), dims.size(), {0, false}, abi::out(variances),
                        abi::out(means), call.threads()));
  }
  const PerChannel mean(means), variance(variances), scale(weight), shift(bias);
  std::vector<SymsumChannel> channels(count);
  for (int64_t c = 0; c < count; ++c) {
    if (!std::isfinite(variance.get(c))) return kNotFinite;
    channels[c] = {mean.get(c), 1 / std::sqrt(variance.get(c) + eps), scale.get(c, 1),
                   shift.get(c)};
  }
  run(symsum_batch_norm(abi::in(x), channels.data(), count, abi::fresh(out), call.threads()));
  if (!training) return {out, saved_mean, saved_inverse};

  // Nothing may fail once these have changed, or torch would update them a second time.
  const auto to_update = [&](Optional statistic) {
    const Tensor own = running ? call.writable(*statistic) : Tensor();
    if (running) own.mutable_data_ptr();
    return own;
  };
  const Tensor updated[] = {to_update(running_mean), to_update(running_var)};
  const PerChannel saved[] = {{saved_mean}, {saved_inverse}},
                   moving[] = {{updated[0]}, {updated[1]}};
  for (int64_t c = 0; c < count; ++c) {
    saved[0].set(c, channels[c].mean), saved[1].set(c, channels[c].inverse);
    const double found[] = {channels[c].mean, variance.get(c) * terms / (terms - 1)};
    for (const int i : {0, 1})
      moving[i].set(c, momentum * found[i] + (1 - momentum) * moving[i].get(c));
  }
  return {out, saved_mean, saved_inverse};
}

inline Outcomes<3> batch_norm_backward(Attempt& call, const Tensor& grad, const Tensor& x,
                                       Optional weight, Optional running_mean, Optional running_var,
                                       Optional saved_mean, Optional saved_inverse, bool training,
                                       double eps, std::array<bool, 3> wanted) {
  if (call.is_small(x.numel())) return kSmall;
  if (!abi::is_float(x.scalar_type())) return kDtype;
  Optional means = training ? saved_mean : running_mean,
           spreads = training ? saved_inverse : running_var;
  if (!is_given(means) || !is_given(spreads) || !(eps > 0)) return kArguments;
  // Torch's results are wrong, and not ours to change, with strided parameters, and where an axis
  // of length 1 leaves it in two minds about the format.
  for (const Tensor* each : {&x, &grad}) {
    const auto exact = exact_format(*each);
    if (exact && !each->is_contiguous() && exact != each->suggest_memory_format()) return kUnusual;
  }
  for (const auto* each : {&weight, &means, &spreads}) {
    if (is_given(*each) && !(*each)->is_contiguous()) return kUnusual;
  }
  if (!call.reaches(batch_norm_threshold(x, NormPass::kBackward))) return kTorchIsFast;
  const int64_t count = x.size(1);
  const at::ScalarType dtype =
      parameter_dtype(x, {&weight, &running_mean, &running_var, &means, &spreads});
  const PerChannel mean(means), spread(spreads), scale(weight);
  std::vector<SymsumChannel> channels(count);
  for (int64_t c = 0; c < count; ++c) {
    channels[c] = {mean.get(c), training ? spread.get(c) : 1 / std::sqrt(spread.get(c) + eps),
                   scale.get(c, 1), 0};
  }
  const bool tidy = exact_format(grad) && grad.suggest_memory_format() == x.suggest_memory_format();
  const Tensor grad_x = wanted[0] ? like_input(x, tidy) : Tensor();
  const auto sums = std::make_unique<double[][2]>(count);
  run(symsum_batch_norm_backward(abi::in(grad), abi::in(x), channels.data(), count, training,
                                 sums.get(), call.target(grad_x), call.threads()));
  Tensor by[2];
  for (const int i : {0, 1}) {
    if (wanted[1 + i]) by[i] = call.result({count}, dtype);
    const PerChannel to(by[i]);
    for (int64_t c = 0; c < count; ++c) to.set(c, sums[c][i]);
  }
  return {grad_x, by[0], by[1]};
}

}  // namespace symsum::overrides
