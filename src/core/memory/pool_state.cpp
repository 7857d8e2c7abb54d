#include "coucx/core/detail/memory/pool_state.hpp"

#include <algorithm>

namespace coucx::detail {
namespace {

std::size_t class_of(std::size_t slot_size) { return static_cast<std::size_t>(std::countr_zero(slot_size)); }

bool unused(const pool_chunk& chunk) {
  return chunk.free_slots.size() + chunk.written_off == chunk.memory.size() / chunk.slot_size;
}

}  // namespace

pool_state::pool_state(const context& ucx, const pool_options& chosen) : options(chosen), ucx_(ucx.state()) {
  if (!std::has_single_bit(options.alignment) || options.alignment > 4096 ||
      options.limit < options.alignment || options.limit > (std::size_t{1} << 60) ||
      options.chunk_size > (std::size_t{1} << 31)) {
    raise(errc::invalid_argument,
          "making a buffer_pool (alignment must be a power of two up to 4096 and the limit; chunks up to 2 "
          "GiB)");
  }
}

pool_state::~pool_state() {
  while (!unused_.empty()) free_chunk(unused_.front());
}

std::size_t pool_state::slot_size_for(std::size_t size) const noexcept {
  if (size > options.limit) return size;
  const std::size_t rounded = std::bit_ceil(std::max(size, options.alignment));
  return rounded <= std::min(options.cutoff, options.limit) ? rounded : std::max<std::size_t>(size, 1);
}

std::optional<pooled_buffer> pool_state::take(std::size_t size) {
  const std::size_t slot_size = slot_size_for(size);
  auto& with_room = with_room_.at(class_of(slot_size));
  pool_chunk* chunk = has_class(slot_size) && !with_room.empty() ? &with_room.front() : grow(slot_size);
  if (chunk == nullptr) return std::nullopt;

  const std::size_t slot = chunk->free_slots.back();
  chunk->free_slots.pop_back();
  chunk->list_hook<pool_state>::unlink();
  if (chunk->free_slots.empty()) chunk->list_hook<pool_chunk>::unlink();
  add_ref();
  ++stats.acquisitions;
  ++stats.used_buffers;
  stats.used_bytes += slot_size;
  stats.peak_used_bytes = std::max(stats.peak_used_bytes, stats.used_bytes);
  return pooled_buffer(*chunk, chunk->memory.buffer().slice(slot * slot_size, size));
}

pool_chunk* pool_state::grow(std::size_t slot_size) {
  while (stats.reserved_bytes + slot_size > options.limit) {
    if (unused_.empty()) return nullptr;
    free_chunk(unused_.front());
  }
  // An eighth of what is left, at most, so that one class in use does not shut out the others.
  const std::size_t share = std::min(options.chunk_size, (options.limit - stats.reserved_bytes) / 8);
  const std::size_t slots = has_class(slot_size) ? std::max<std::size_t>(share / slot_size, 1) : 1;
  auto chunk = std::make_unique<pool_chunk>();
  chunk->pool = this;
  chunk->slot_size = slot_size;
  chunk->memory = local_memory::allocate(ucx_, slots * slot_size, access::none, options.type);
  chunk->free_slots.resize(slots);
  std::ranges::generate(chunk->free_slots,
                        [next = static_cast<std::uint32_t>(slots)]() mutable { return --next; });
  stats.reserved_bytes += chunk->memory.size();
  if (has_class(slot_size)) with_room_.at(class_of(slot_size)).push_back(*chunk);
  return chunk.release();
}

void pool_state::free_chunk(pool_chunk& chunk) noexcept {
  stats.reserved_bytes -= chunk.memory.size() - (chunk.written_off * chunk.slot_size);
  delete &chunk;
}

void pool_state::give_back(pool_chunk& chunk, const std::byte* slot) noexcept {
  if (has_class(chunk.slot_size)) {
    const std::size_t size_class = class_of(chunk.slot_size);
    if (chunk.free_slots.empty()) with_room_.at(size_class).push_front(chunk);
    chunk.free_slots.push_back(static_cast<std::uint32_t>((slot - chunk.memory.data()) >> size_class));
  }
  end_use(chunk);
}

void pool_state::write_off(pool_chunk& chunk) noexcept {
  chunk.memory.buffer().registration()->segment.keep_pages();
  ++chunk.written_off;
  stats.reserved_bytes -= chunk.slot_size;
  end_use(chunk);
}

void pool_state::end_use(pool_chunk& chunk) noexcept {
  --stats.used_buffers;
  stats.used_bytes -= chunk.slot_size;
  if (!has_class(chunk.slot_size) || (unused(chunk) && chunk.written_off != 0)) {
    free_chunk(chunk);
  } else if (unused(chunk)) {
    unused_.push_back(chunk);
  }
  serve_waiters();
  drop_ref();
}

void pool_state::serve_waiters() noexcept {
  while (!waiters.empty() && waiters.front().attempt()) {
  }
}

void pool_state::drop_handle() noexcept {
  while (!waiters.empty()) waiters.front().finish(errc::cancelled);
}

void give_back(pool_chunk& chunk, const std::byte* slot) noexcept { chunk.pool->give_back(chunk, slot); }

void write_off(pool_chunk& chunk) noexcept { chunk.pool->write_off(chunk); }

std::size_t slot_size_of(const pool_chunk& chunk) noexcept { return chunk.slot_size; }

void buffer_waiter::begin() noexcept {
  if (pool_ == nullptr) {
    status_ = errc::invalid_handle;
  } else if (size_ > pool_->options.limit) {
    status_ = errc::message_too_large;
  } else if (!pool_->waiters.empty() || !attempt()) {
    pool_->waiters.push_back(*this);
  }
}

bool buffer_waiter::attempt() noexcept {
  try {
    auto taken = pool_->take(size_);
    if (!taken) return false;
    buffer_ = std::move(*taken);
    finish();
  } catch (const std::exception&) {
    finish(errc::no_resources);
  }
  return true;
}

void buffer_waiter::cancel() noexcept {
  finish(errc::cancelled);
  pool_->serve_waiters();
}

}  // namespace coucx::detail
