#include "core/rma/server.hpp"

#include "coucx/core/detail/memory/piece_cursor.hpp"

namespace coucx::detail {
namespace {

using access_type = access_request::type;

void post_answer(peer_link& link, const control_frame& frame, status fault, block payload = {}) noexcept {
  if (fault.value() < 0) link.fail(fault);  // A device copy has failed, which no errc can say.
  if (link.state().failed()) return;
  link.post_control(frame, std::move(payload));
  if (link.transfers.unsent_control > link.cap()) link.fail(errc::overflow);
}

void answer(peer_link& link, answer_frame frame, status fault, block payload = {}) noexcept {
  frame.fault = static_cast<std::uint8_t>(fault.value());
  post_answer(link, frame, fault, std::move(payload));
}

/// Calls `use` with the bytes that an access may touch, while their region stays live.
template <std::invocable<mutable_buffer> Use>
status with_bytes(peer_link& link, const access_request& what, std::uint64_t key, Use use) noexcept {
  region_table::reader regions(link.context->regions);
  mutable_buffer bytes;
  const status fault = locate(what, regions.find(key), bytes);
  return fault.failed() ? fault : use(bytes);
}

/// A list_frame that is being served. It deletes itself when its flow ends, and holds no region in between
/// pieces, so a requester that stalls delays no release.
class served_list final : outflow, inflow, public recycled {
 public:
  served_list(peer_link& link, const list_frame& asked, const_buffer entries)
      : link_(link), asked_(asked), storage_(entries), cursor_(this->entries()) {
    link.held_for_lists += list_cost(storage_.size());
  }
  ~served_list() { link_.held_for_lists -= list_cost(storage_.size()); }

  void start() noexcept {
    std::size_t size = 0;
    status fault = check(size);
    if (fault.ok() && size == 0) fault = errc::invalid_argument;
    if (fault.failed()) {
      on_end(fault);
    } else if (asked_.is_put != 0) {
      link_.inflows.open(*this, asked_.flow, size);
    } else {
      outflow::start(link_.outflows, asked_.flow, size, asked_.is_bulk != 0);
    }
  }

 private:
  [[nodiscard]] std::span<const list_entry> entries() const noexcept {
    return {reinterpret_cast<const list_entry*>(storage_.data()), storage_.size() / sizeof(list_entry)};
  }

  status find(region_table::reader& regions, const list_entry& entry, mutable_buffer& bytes) const noexcept {
    const access_type kind = asked_.is_put != 0 ? access_type::put : access_type::get;
    return locate({.kind = kind, .offset = entry.offset, .size = entry.length}, regions.find(entry.key),
                  bytes);
  }

  status check(std::size_t& size) const noexcept {
    region_table::reader regions(link_.context->regions);
    for (const list_entry& each : entries()) {
      mutable_buffer bytes;
      if (const status fault = find(regions, each, bytes); fault.failed()) return fault;
      size += bytes.size();
    }
    return {};
  }

  /// Calls `copy` with each part of the regions, and how many of the `count` bytes come before it.
  template <std::invocable<mutable_buffer, std::size_t> Copy>
  status visit(std::size_t position, std::size_t count, Copy copy) noexcept {
    region_table::reader regions(link_.context->regions);
    return cursor_.visit(
        position, count,
        [&](const list_entry& entry, std::size_t skipped, std::size_t length, std::size_t done) {
          mutable_buffer bytes;
          const status fault = find(regions, entry, bytes);
          return fault.failed() ? fault : copy({bytes.data() + skipped, length, bytes.type()}, done);
        });
  }

  status read(transit_copier& copier, std::size_t position, const mutable_buffer& to) noexcept override {
    return visit(position, to.size(), [&](const mutable_buffer& part, std::size_t done) {
      return copier.copy({to.data() + done, part.size()}, part);
    });
  }

  status write(std::size_t position, const const_buffer& from) noexcept override {
    return visit(position, from.size(), [&](const mutable_buffer& part, std::size_t done) {
      return link_.context->copy(part, {from.data() + done, part.size()});
    });
  }

  void on_done() noexcept override { delete this; }

  void on_end(status outcome) noexcept override {
    if (asked_.is_put != 0) {
      answer(link_, {.call = asked_.call}, outcome);
    } else {
      post_answer(link_,
                  piece_frame{.fault = static_cast<std::uint8_t>(outcome.value()), .flow = asked_.flow},
                  outcome);
    }
    delete this;
  }

  peer_link& link_;
  const list_frame asked_;
  const block storage_;
  piece_cursor<list_entry> cursor_;
};

}  // namespace

status locate(const access_request& what, const extent* target, mutable_buffer& bytes) noexcept {
  if (target == nullptr) return errc::region_released;
  if (const status fault = what.check(*target); fault.failed()) return fault;
  if (what.kind == access_type::atomic && target->type != memory_type::host) return errc::invalid_argument;
  bytes = {reinterpret_cast<void*>(target->address + what.offset), what.size, target->type};
  return {};
}

void serve(peer_link& link, const put_frame& put, const_buffer bytes) noexcept {
  const access_request what{.kind = access_type::put, .offset = put.offset, .size = bytes.size()};
  answer(link, {.call = put.call}, with_bytes(link, what, put.key, [&](mutable_buffer place) {
           return link.context->copy(place, bytes);
         }));
}

void serve(peer_link& link, const get_frame& get) noexcept {
  const access_request what{.kind = access_type::get, .offset = get.offset, .size = get.size};
  block copy;  // The region may be released before UCX has sent the answer.
  const status fault = with_bytes(link, what, get.key, [&](mutable_buffer bytes) {
    if (!link.or_fail([&] { copy = block(bytes.size()); })) return link.state();
    return link.context->copy(copy.bytes(), bytes);
  });
  answer(link, {.size = get.size, .call = get.call}, fault, std::move(copy));
}

void serve(peer_link& link, const atomic_frame& atomic) noexcept {
  const access_request what{access_type::atomic, atomic.operation, atomic.offset,
                            atomic.width,        atomic.operand,   atomic.comparand};
  std::uint64_t old_value = 0;
  const status fault = with_bytes(link, what, atomic.key, [&](mutable_buffer bytes) {
    old_value = apply_atomic(bytes.data(), what);
    return status();
  });
  answer(link, {.call = atomic.call, .value = old_value}, fault);
}

void serve(peer_link& link, const ping_frame& ping) noexcept { answer(link, {.call = ping.call}, {}); }

void serve(peer_link& link, const list_frame& asked, const_buffer entries) noexcept {
  link.or_fail([&] { (new served_list(link, asked, entries))->start(); });
  if (link.held_for_lists > link.cap()) link.fail(errc::overflow);
}

}  // namespace coucx::detail
