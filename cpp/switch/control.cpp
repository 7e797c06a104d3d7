// Turning the switch on and off. It is done through operators, so that every language, and a second
// copy of the layer, reaches the same switch.
#include <c10/util/StringUtil.h>
#include <pthread.h>
#include <symsum/accelerate.h>

#include <iostream>
#include <iterator>
#include <sstream>

#include "../support/allocator.h"
#include "history.h"
#include "table.h"

namespace symsum {
namespace overrides {

using Names = std::vector<std::string>;
using Least = std::optional<int64_t>;
using Settings = std::tuple<bool, Names, Least, bool>;

/// Each name's row, in the table's order. The first call ties each overload to its override.
/// Nothing here is ever freed, since other threads may run ops while the process exits.
const auto& rows() {
  static const auto& rows = *[] {
    auto* rows = new std::vector<const Target*>;
    for (const Overload& overload : kOverloads) {
      const SymsumOverride ours = symsum_find_override(overload.name().c_str());
      TORCH_INTERNAL_ASSERT(ours.handle, overload.name(), " has no override in src/aten");
      const auto is_named = [&](auto* row) { return std::strcmp(row->ours.name, ours.name) == 0; };
      const auto known = std::ranges::find_if(*rows, is_named);
      *overload.target = {ours, known == rows->end() ? new Row : (*known)->row};
      if (known == rows->end()) rows->push_back(overload.target);
    }
    return rows;
  }();
  return rows;
}

std::string profile() {
  const char* name = nullptr;
  size_t len = 0;
  abi::check("accelerate", symsum_profile(&name, &len));
  return {name, len};
}

/// A forked child counts its own calls, and compares none until it is told to. It may have
/// inherited a record with its lock held, so each is built anew, and the old one is not freed.
void forget_parents_calls() {
  comparing = false;
  compare::Profile::get().start_afresh();
  for (const Target* row : rows()) row->row->taken = 0, std::construct_at(&row->row->record);
}

/// Puts the overrides under torch's ops, for good: to remove a kernel is unsafe while other threads
/// dispatch.
void install() {
  [[maybe_unused]] static const torch::Library* const library = [] {
    char level[16];
    abi::check("accelerate", symsum_simd_level(level));
    profile();
    rows();
    auto library = std::make_unique<torch::Library>(torch::Library::IMPL, "aten", std::nullopt,
                                                    __FILE__, __LINE__);
    const compare::Silence silence;
    Names left;
    for (const Overload& overload : kOverloads) {
      const char* why = overload.install(*library);
      if (why) left.push_back(c10::str(overload.name(), " (", why, ")"));
    }
    // Not a warning, which `-W error` would raise in a program that works without these.
    if (!left.empty()) std::cerr << "symsum: the switch leaves out " + c10::Join(", ", left) + "\n";
    pthread_atfork(nullptr, nullptr, forget_parents_calls);
    return library.release();
  }();
}

Names names(bool only_exact) {
  Names all;
  for (const Target* row : rows()) {
    if (row->ours.exact == SYMSUM_EXACTNESS_ALWAYS || !only_exact) all.push_back(row->ours.name);
  }
  return all;
}

/// An error starts with `source`, which says where the name came from.
Row& find_row(const std::string& name, const char* source = "accelerate") {
  for (const Target* row : rows()) {
    if (row->ours.name == name) return *row->row;
  }
  TORCH_CHECK_VALUE(false, source, ": '", name,
                    "' is not an op under the switch. They are: ", c10::Join(", ", names(false)),
                    "; and memory, for the pool, and winograd");
}

void check_skipped(const Names& skip, const char* source) {
  for (const std::string& name : skip) {
    // `kthvalue` is always torch's, so there is nothing to skip.
    const auto others = {"isfinite", "kthvalue", "memory", "winograd"};
    if (std::ranges::count(others, name) == 0) find_row(name, source);
  }
}

/// The names in `SYMSUM_SKIP`, which commas or spaces separate. They are skipped whatever the
/// program asks for. The variable is read once, when the switch is first turned on.
const Names& always_skipped() {
  static const Names& names = *[] {
    const char* value = std::getenv("SYMSUM_SKIP");
    std::string text = value ? value : "";
    std::ranges::transform(text, text.begin(),
                           [](uint8_t c) { return c == ',' ? ' ' : std::tolower(c); });
    std::istringstream words(text);
    const Names found(std::istream_iterator<std::string>(words), {});
    check_skipped(found, "SYMSUM_SKIP");
    return new Names(found);
  }();
  return names;
}

/// Guards the history. It is held across a fork, so that a child never finds it locked.
std::mutex& history_mutex = *new std::mutex;
History& history = *new History;

Settings as_tuple(const Acceleration& settings) {
  return {settings.enabled, settings.skip, settings.min_elements, settings.exact};
}

Settings settings() {
  const std::lock_guard lock(history_mutex);
  return as_tuple(history.ruling());
}

/// Changes the history, and puts what then rules into effect.
void change(c10::function_ref<void()> how) {
  const std::lock_guard lock(history_mutex);
  how();
  Acceleration now = history.ruling();
  if (now.enabled || comparing) std::ranges::copy(always_skipped(), std::back_inserter(now.skip));
  const auto skips = [&](const char* name) { return std::ranges::count(now.skip, name) > 0; };
  // Torch composes it of these.
  if (skips("isfinite")) now.skip.insert(now.skip.end(), {"eq", "ne"});
  // No other thread's call may find the switch on and the old limits gone, unless that was asked.
  if (!now.enabled) enabled = false;
  if (now.exact) exact_only = true;
  for (const Target* row : rows()) row->row->skipped = skips(row->ours.name);
  min_elements = now.min_elements.value_or(-1);
  winograd = !skips("winograd");
  exact_only = now.exact;
  enabled = now.enabled;
  memory::use_pool(now.enabled && !skips("memory"));
}

/// Returns the call's number, and the settings that it replaces.
std::tuple<int64_t, bool, Names, Least, bool> set(bool on, Names skip, Least least, bool exact) {
  check_skipped(skip, "accelerate");
  TORCH_CHECK_VALUE(least.value_or(0) >= 0, "accelerate: min_elements must not be negative, got ",
                    *least);
  if (on) always_skipped(), install();
  int64_t call = 0;
  Settings before;
  change([&] {
    before = as_tuple(history.ruling());
    call = history.add({on, skip, least, exact});
  });
  return std::tuple_cat(std::tuple(call), before);
}

void open_block(int64_t call, bool on, Names skip, Least least, bool exact) {
  change([&] { history.open(call, {on, skip, least, exact}); });
}

void close_block(int64_t call) {
  change([&] { history.close(call); });
}

void set_comparing(bool on) {
  always_skipped(), install();
  compare::Profile::get().watch(on);
  change([&] { comparing = on; });
}

std::tuple<int64_t, int64_t, int64_t> pool_usage() {
  const SymsumPoolUsage usage = symsum_memory_usage();
  return {usage.in_use, usage.idle, usage.peak};
}

void define(torch::Library& library) {
  const auto unlock = [] { history_mutex.unlock(); };
  pthread_atfork([] { history_mutex.lock(); }, unlock, unlock);
  const std::string given = "bool enabled, str[] skip, int? min_elements, bool exact)";
  library.def(("_accelerate(" + given + " -> (int, bool, str[], int?, bool)").c_str(), set);
  library.def(("_open_block(int call, " + given + " -> ()").c_str(), open_block);
  library.def("_close_block(int call) -> ()", close_block);
  library.def("_acceleration() -> (bool, str[], int?, bool)", settings);
  library.def("_thresholds() -> str", profile);
  library.def("_empty_cache() -> ()", [] { symsum_memory_release(); });
  library.def("_pool_usage() -> (int, int, int)", pool_usage);
  library.def("_overrides(bool only_exact=False) -> str[]", names);
  library.def("_calls_taken(str name) -> int",
              [](std::string name) -> int64_t { return find_row(name).taken; });
  library.def("_compare(bool enabled) -> ()", set_comparing);
  library.def("_comparison(str name) -> (Dict(str, float), Dict(str, int))",
              [](std::string name) { return find_row(name).record.take(); });
  library.def("_profile() -> (float, int, int, str[], str[], int[], float[])",
              [] { return compare::Profile::get().take(); });
}

}  // namespace overrides

Acceleration accelerate(const Acceleration& wanted) {
  const auto [call, enabled, skip, least, exact] = via_dispatcher<overrides::set>(
      "_accelerate", wanted.enabled, wanted.skip, wanted.min_elements, wanted.exact);
  return {enabled, skip, least, exact};
}

AccelerateGuard::AccelerateGuard(const Acceleration& settings) {
  const auto& [enabled, skip, least, exact] = settings;
  call_ = std::get<0>(via_dispatcher<overrides::set>("_accelerate", enabled, skip, least, exact));
  via_dispatcher<overrides::open_block>("_open_block", call_, enabled, skip, least, exact);
}

AccelerateGuard::~AccelerateGuard() {
  via_dispatcher<overrides::close_block>("_close_block", call_);
}

void empty_cache() { find_schema("_empty_cache").typed<void()>().call(); }

bool is_accelerated() { return std::get<0>(via_dispatcher<overrides::settings>("_acceleration")); }

}  // namespace symsum
