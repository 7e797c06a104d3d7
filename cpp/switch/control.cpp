// Turning the switch on and off. It is done through operators, so that every language, and a second
// copy of the layer, reaches the same switch.
#include <c10/util/StringUtil.h>
#include <pthread.h>
#include <symsum/accelerate.h>

#include "table.h"

namespace symsum {
namespace overrides {

using Names = std::vector<std::string>;
using Settings = std::tuple<bool, Names, std::optional<int64_t>>;

/// Puts the overrides under torch's ops, for good: to remove a kernel is unsafe while other threads
/// dispatch.
void install() {
  [[maybe_unused]] static const torch::Library* const library = [] {
    char level[16];
    abi::check("accelerate", symsum_simd_level(level));
    auto library = std::make_unique<torch::Library>(torch::Library::IMPL, "aten", std::nullopt,
                                                    __FILE__, __LINE__);
    const Silence silence;
    for (Row* row : table()) {
      for (const Install overload : row->overloads) overload(*row, *library);
    }
    // A child's calls could not be reported, and it may inherit a record's lock held.
    pthread_atfork(nullptr, nullptr, [] { comparing = false; });
    return library.release();
  }();
}

Names names() {
  Names all;
  for (const Row* row : table()) all.push_back(row->name);
  return all;
}

Row& find_row(const std::string& name) {
  const auto found = std::ranges::find(table(), name, &Row::name);
  TORCH_CHECK_VALUE(found != table().end(), "accelerate: '", name,
                    "' is not an op under the switch. They are: ", c10::Join(", ", names()));
  return **found;
}

Settings settings() {
  Names skip;
  for (const Row* row : table()) {
    if (row->skipped) skip.push_back(row->name);
  }
  const int64_t least = min_elements;
  return {enabled, skip, least < 0 ? std::nullopt : std::optional(least)};
}

/// Returns the settings that it replaces.
Settings set(bool on, Names skip, std::optional<int64_t> least) {
  std::ranges::for_each(skip, find_row);
  TORCH_CHECK_VALUE(least.value_or(0) >= 0, "accelerate: min_elements must not be negative, got ",
                    *least);
  if (on) install();
  Settings before = settings();
  // No other thread's call may find the switch on and the old `skip` gone, unless that was asked.
  if (!on) enabled = false;
  for (Row* row : table()) row->skipped = std::ranges::count(skip, row->name) > 0;
  min_elements = least.value_or(-1);
  enabled = on;
  return before;
}

void set_comparing(bool on) {
  install();
  comparing = on;
}

int64_t taken(std::string name) { return find_row(name).taken; }

Record::Report report(std::string name) { return find_row(name).record.take(); }

void define(torch::Library& library) {
  library.def("_accelerate(bool enabled, str[] skip, int? min_elements) -> (bool, str[], int?)",
              set);
  library.def("_acceleration() -> (bool, str[], int?)", settings);
  library.def("_overrides() -> str[]", names);
  library.def("_calls_taken(str name) -> int", taken);
  library.def("_compare(bool enabled) -> ()", set_comparing);
  library.def("_comparison(str name) -> (Dict(str, float), Dict(str, int))", report);
}

}  // namespace overrides

Acceleration accelerate(const Acceleration& wanted) {
  const auto [enabled, skip, min_elements] = via_dispatcher<overrides::set>(
      "_accelerate", wanted.enabled, wanted.skip, wanted.min_elements);
  return {enabled, skip, min_elements};
}

bool is_accelerated() { return std::get<0>(via_dispatcher<overrides::settings>("_acceleration")); }

}  // namespace symsum
