#include "coucx/core/detail/wire/offer.hpp"

#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

std::uint32_t offer::open(peer_link& link, std::span<const const_buffer> pieces) noexcept {
  pieces_ = piece_cursor(pieces);
  size_ = total_size(pieces);
  tag = link.last_offer = link.last_offer % UINT32_MAX + 1;
  link.offers.add(*this);
  return link.last_offer;
}

void offer::precede_send(peer_link& link, std::span<const const_buffer> pieces) noexcept {
  if (link.paces(total_size(pieces)))
    link.post_control(offer_frame{.offer = cpu_may_touch_all(pieces) ? open(link, pieces) : 0});
}

void offer::on_pull(peer_link& link, const pull_frame& frame) noexcept {
  offer* wanted = link.offers.find(frame.offer);
  if (wanted != nullptr) wanted->stop(errc::cancelled);
  if (frame.flow == 0) return;
  if (wanted != nullptr) {
    wanted->start(link.outflows, frame.flow, wanted->size_, true);
  } else {
    link.post_control(piece_frame{.fault = static_cast<std::uint8_t>(errc::cancelled), .flow = frame.flow});
  }
}

void pull::start(peer_link& link, std::uint32_t offer, std::size_t size,
                 std::span<const mutable_buffer> pieces) noexcept {
  if (link.state().failed()) {
    on_end(link.state());
    return;
  }
  link_ = &link;
  offer_ = offer;
  pieces_ = piece_cursor(pieces);
  link.inflows.open(*this, link.inflows.new_name(), size);
  link.post_control(pull_frame{.offer = offer, .flow = tag});
  link.touch();
}

pull::~pull() {
  if (!is_open() || link_->state().failed() || link_->context->origin.inherited()) return;
  link_->post_control(pull_frame{.offer = offer_});
  link_->touch();
}

status pull::write(std::size_t position, const const_buffer& bytes) noexcept {
  return pieces_.write(*link_->context, position, bytes);
}

task<status> pull_into(peer_link& link, std::uint32_t offer, std::size_t size,
                       std::span<const mutable_buffer> pieces) {
  struct awaited_pull final : pull {
    void on_end(status why) noexcept override { ended.notify_all(outcome = why); }

    wait_list ended;
    status outcome;
  } fetching;
  fetching.start(link, offer, size, pieces);
  if (!fetching.is_open()) co_return fetching.outcome;
  co_return co_await status_of(fetching.ended.wait("fetch"));
}

}  // namespace coucx::detail
