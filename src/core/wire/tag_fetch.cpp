#include "core/wire/tag_fetch.hpp"

#include "coucx/core/detail/ucx/datatype.hpp"
#include "coucx/core/detail/wire/tag_inbox.hpp"

namespace coucx::detail {

tag_fetch::tag_fetch(queued_tag& message, requester& from, std::span<const mutable_buffer> pieces)
    : transfer(&from),
      message_(&message),
      pieces_(pieces),
      cursor_(pieces),
      storage_(pieces.empty() ? block(message.size) : block()) {}

void tag_fetch::start(queued_tag& message, requester& from, std::span<const mutable_buffer> pieces) {
  const ref kept(&message);
  const ref<inbound> announced = message.message;
  const bool is_plain = from.needs_plain_room_for(message.sender);
  auto* made = message.fetch = new tag_fetch(message, from, is_plain ? pieces.first(0) : pieces);
  ucp_request_param_t param;
  made->prepare(param);
  void* returned = nullptr;
  if (is_plain) {
    made->use_memory(param, made->storage_.bytes());
    returned = announced->receive_into(made->storage_.data(), message.size, param);
  } else {
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    param.datatype = datatype();
    returned = announced->receive_into(made, 1, param);
  }
  if (message.fetch != nullptr) made->track(from, returned);  // Otherwise UCX has called back already.
  if (message.fetch != nullptr && !from.polled()) made->abandon(from.state());
}

ucp_datatype_t tag_fetch::datatype() noexcept {
  static const ucp_datatype_t shared = [] {
    ucp_generic_dt_ops_t calls{};
    calls.start_unpack = [](void* /*context*/, void* self, std::size_t /*count*/) { return self; };
    calls.packed_size = [](void* self) { return static_cast<tag_fetch*>(self)->message_->size; };
    calls.unpack = [](void* self, std::size_t offset, const void* data, std::size_t size) {
      return static_cast<tag_fetch*>(self)->write(offset, {data, size}).ok() ? UCS_OK : UCS_ERR_IO_ERROR;
    };
    return make_datatype(calls);
  }();
  return shared;
}

status tag_fetch::write(std::size_t offset, const_buffer bytes) noexcept {
  filled_ = std::max(filled_, offset + bytes.size());
  if (fills_receiver()) return cursor_.write(*owner_->context, offset, bytes);
  const mutable_buffer own = storage_.bytes();
  return piece_cursor(std::span(&own, 1)).write(*owner_->context, offset, bytes);
}

void tag_fetch::relocate() noexcept {
  disarm();
  if (std::exchange(pieces_, {}).empty()) return;
  if (!owner_->or_fail([this] { storage_ = block(message_->size); })) {
    tag_inbox::drop(*message_, errc::no_resources);
    return;
  }
  cursor_.read(*owner_->context, 0, {storage_.data(), filled_});
}

void tag_fetch::start_grace() noexcept {
  if (armed()) return;
  const auto due = clock::now() + owner_->context->options.cancel_grace.get();
  if (!owner_->or_fail([&] { owner_->loop->add_timer(*this, due); })) expire();
}

void tag_fetch::expire() noexcept {
  relocate();
  if (message_->receiver != nullptr) message_->receiver->give_up();
}

void tag_fetch::done(status outcome) noexcept {
  const std::unique_ptr<tag_fetch> self(this);
  message_->fetch = nullptr;
  if (!message_->message) return;
  if (outcome.ok() && !fills_receiver()) {
    message_->message->assign(std::move(storage_), message_->size);
    message_->message->now = inbound::stage::complete;
  }
  message_->inbox.on_fetched(*message_, outcome);
}

}  // namespace coucx::detail
