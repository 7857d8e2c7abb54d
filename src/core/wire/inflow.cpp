#include "coucx/core/detail/wire/inflow.hpp"

namespace coucx::detail {

void inflow_table::open(inflow& added, std::uint64_t name, std::size_t size) noexcept {
  added.tag = name;
  added.size_ = size;
  added.position_ = 0;
  by_name_.add(added);
  all_.push_back(added);
}

bool inflow_table::on_piece(const piece_frame& frame, const_buffer payload) noexcept {
  inflow* into = by_name_.find(frame.flow);
  if (into == nullptr) return true;
  if (frame.fault != 0) {
    end(*into, status::from_value(frame.fault));
    return true;
  }
  const std::size_t size = payload.size() - 1;
  if (payload.data()[size] == std::byte()) return true;  // The reason follows.
  if (frame.position != into->position_ || size > into->size_ - into->position_) return false;
  const status written =
      into->write(std::exchange(into->position_, into->position_ + size), {payload.data(), size});
  if (written.failed() || into->position_ == into->size_) end(*into, written);
  return true;
}

void inflow_table::end(inflow& ended, status outcome) noexcept {
  ended.list_hook<inflow>::unlink();
  ended.list_hook<>::unlink();
  ended.on_end(outcome);
}

}  // namespace coucx::detail
