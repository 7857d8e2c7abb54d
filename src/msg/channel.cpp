#include "coucx/msg/channel.hpp"

#include <exception>

namespace coucx {
namespace detail {

channel_state::channel_state(peer_link& parent, am_id id, std::size_t max_message_size)
    : endpoint(parent),
      sender(parent, id, max_message_size),
      receiver(parent, id, max_message_size),
      id_(id) {}

void channel_state::open() {
  if (endpoint.has_sink(id_)) raise(errc::invalid_argument, "opening a channel for the second time");
  receiver.open();  // The peer learns our limits before any answer to what it has sent.
  endpoint.set_sink(id_, ref<am_sink>(this));
  endpoint.attachments.push_back(*this);
  endpoint.hold_back(sender.credit);
  if (endpoint.state().failed()) on_failure();
  if (endpoint.native() == nullptr) on_teardown();
}

void channel_state::drop_handle() noexcept {
  if (endpoint.context->origin.inherited()) return;
  sender.finish(errc::cancelled, true);
  receiver.end_now(errc::cancelled);
  receiver.drop_unread();
  post_frame(endpoint, id_, stop_frame());
}

bool channel_state::refill() noexcept {
  const auto arrived = [this] { return !receiver.idle(); };
  if (!arrived() && may_linger && endpoint.worker->prompt) {
    sender.flush_if_alone();
    receiver.drop_batch();
    if (endpoint.state().failed() || !endpoint.worker->linger(arrived)) return false;
  }
  return receiver.load_batch();
}

void channel_state::on_message(ref<inbound> arrived) noexcept {
  arrived->worker_pin = ref<requester>(endpoint.worker);
  if (!arrived->header().empty() || arrived->now != inbound::stage::complete || !is_batch_size(arrived->size))
      [[unlikely]] {
    on_frame(std::move(arrived));
    return;
  }
  // Another core wrote the batch. Each length depends on the one before, so reading would miss line by line.
  if (arrived->size > short_message && endpoint.path().same_host) {
    for (std::size_t at = 0; at < std::min<std::size_t>(arrived->size, 2048); at += 64)
      __builtin_prefetch(arrived->data + at);
  }
  receiver.on_batch(std::move(arrived));
}

[[gnu::noinline]] void channel_state::on_frame(ref<inbound> arrived) noexcept {
  const auto frame = parse_channel_frame(arrived->header(), arrived->size);
  if (!frame || (arrived->now != inbound::stage::complete && !std::holds_alternative<large_frame>(*frame))) {
    endpoint.fail(errc::malformed);
    receiver.discard(std::move(arrived));
    return;
  }
  const overloaded act{[&](const large_frame&) { receiver.on_large(std::move(arrived)); },
                       [&](const loan_frame& loan) {
                         if (loan.also_returns != 0) sender.lent.take_back(loan.returned);
                         receiver.on_loan(loan, std::move(arrived), sender);
                       },
                       [&](const end_frame&) { receiver.on_sequenced(0, std::move(arrived)); },
                       [&](const ask_frame&) { receiver.on_ask(); },
                       [&](const lease_frame& offered) { receiver.on_lease(offered.lease); },
                       [&](const auto& for_sender) { sender.on_frame(for_sender); }};
  std::visit(act, *frame);
}

void channel_state::on_failure() noexcept {
  sender.on_failure(endpoint.state());
  if (!endpoint.inbox_readable()) receiver.end_now(endpoint.state());
}

void channel_state::on_teardown() noexcept {
  sender.recall_loans(endpoint.state());
  sender.lent.write_off_all();
  if (endpoint.inbox_readable()) {
    receiver.end_after_unread(endpoint.state());
  } else {
    receiver.end_now(endpoint.state());
    receiver.drop_unread();
  }
}

void channel_state::list_waits(std::vector<std::string_view>& names) const {
  names.insert(names.end(), sender.credit.waiting(), "channel::send");
  names.insert(names.end(), receiver.waiting(), "channel::recv");
}

namespace {

task<> flush_channel(ref<peer_link> endpoint, channel_state* channel) {
  if (!endpoint) raise(errc::invalid_handle, "channel::flush");
  const status outcome = co_await endpoint->flush(&channel->sender.credit);
  if (outcome.failed()) raise(outcome, "channel::flush", endpoint->label());
}

task<> shut_down_channel(ref<peer_link> endpoint, channel_state* channel) {
  if (!endpoint) raise(errc::invalid_handle, "channel::shutdown");
  const status outcome = co_await channel->sender.shut_down();
  if (outcome.failed()) raise(outcome, "channel::shutdown", endpoint->label());
}

}  // namespace
}  // namespace detail

channel::channel(endpoint& over, channel_id id, const channel_options& options) : endpoint_(&over.state()) {
  if (id > max_channel_id)
    detail::raise(errc::invalid_argument, "opening a channel (its id is above max_channel_id)");
  if (!endpoint_->speaks_coucx)
    detail::raise(errc::invalid_argument, "opening a channel", endpoint_->label());
  if (!endpoint_->supports(feature::am)) detail::raise(errc::feature_disabled, "opening a channel");
  const std::size_t limit =
      options.max_message_size != 0 ? options.max_message_size : endpoint_->context->options.max_message_size;
  auto state = detail::make_ref<detail::channel_state>(*endpoint_, detail::first_channel_am_id + id, limit);
  state->open();
  state_ = detail::handle_ref(std::move(state));
}

task<> channel::flush() { return detail::flush_channel(endpoint_, state_.get()); }

task<> channel::shutdown() { return detail::shut_down_channel(endpoint_, state_.get()); }

}  // namespace coucx
