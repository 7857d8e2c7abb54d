#include "core/rma/kernel_path.hpp"

#include <sys/uio.h>

namespace coucx::detail {
namespace {

/// Reads from another process, in the order in which they were added.
class remote_reads {
 public:
  void add(void* into, std::uint64_t address, std::size_t size) noexcept {
    local_.at(count_) = {into, size};
    remote_.at(count_++) = {reinterpret_cast<void*>(address), size};
    size_ += size;
  }

  /// Gives an errno, or zero.
  [[nodiscard]] int perform(std::uint32_t process) const noexcept {
    const ssize_t done =
        ::process_vm_readv(static_cast<pid_t>(process), local_.data(), count_, remote_.data(), count_, 0);
    if (done < 0) return errno;
    return static_cast<std::size_t>(done) == size_ ? 0 : EFAULT;
  }

 private:
  std::array<iovec, most_runs_in_one_read> local_;
  std::array<iovec, most_runs_in_one_read> remote_;
  std::size_t count_ = 0;
  std::size_t size_ = 0;
};

/// Whether the owner still shows the key of each region. A process that has taken over its pid does not.
std::optional<status> check_live(std::span<const block_run> runs) noexcept {
  std::array<std::uint64_t, most_runs_in_one_read> wanted{};
  std::array<std::uint64_t, most_runs_in_one_read> shown{};
  remote_reads cells;
  std::size_t count = 0;
  for (const block_run& each : runs) {
    if (std::ranges::count(std::span(wanted).first(count), each.target->key) != 0) continue;
    wanted.at(count) = each.target->key;
    cells.add(&shown.at(count++), each.target->live_cell, sizeof(std::uint64_t));
  }
  const int failure = cells.perform(runs.front().target->owner);
  if (failure == ESRCH) return errc::peer_lost;
  if (failure != 0 && failure != EFAULT) return std::nullopt;
  return shown == wanted ? status() : errc::region_released;
}

}  // namespace

std::optional<status> read_through_kernel(std::span<const block_run> runs) noexcept {
  const auto is_withdrawn = [](const block_run& each) { return each.target->live_cell == 0; };
  std::optional<status> outcome = std::ranges::any_of(runs, is_withdrawn) ? std::nullopt : check_live(runs);
  if (outcome && outcome->ok()) {
    remote_reads bytes;
    for (const block_run& each : runs)
      bytes.add(each.data(), each.target->bounds.address + each.offset, each.size());
    const int failure = bytes.perform(runs.front().target->owner);
    std::atomic_thread_fence(std::memory_order_acquire);
    outcome = check_live(runs);
    if (outcome && outcome->ok() && failure != 0) outcome.reset();
  }
  if (outcome) return outcome;
  for (const block_run& each : runs) each.target->live_cell = 0;
  return std::nullopt;
}

}  // namespace coucx::detail
