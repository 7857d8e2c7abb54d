#include "coucx/core/detail/wire/inbound.hpp"

#include "core/ucx/worker_calls.hpp"
#include "coucx/core/detail/wire/control.hpp"
#include "coucx/core/detail/wire/peer_link.hpp"

namespace coucx::detail {

class inbound::fetcher final : public transfer, public recycled {
 public:
  fetcher(requester& from, inbound& message) : transfer(&from), message_(&message) {}

  void done(status outcome) noexcept override {
    message_->end_fetch(*owner_, outcome);
    delete this;
  }

 private:
  ref<inbound> message_;
};

class inbound::puller final : public pull, public recycled {
 public:
  puller(peer_link& from, inbound& message)
      : from_(from), message_(&message), room_(message.storage_.bytes()) {}

  void start() noexcept { pull::start(from_, message_->offer, room_.size(), {&room_, 1}); }

 private:
  void on_end(status outcome) noexcept override {
    message_->skip_payload();
    message_->end_fetch(from_, outcome);
    delete this;
  }

  peer_link& from_;
  ref<inbound> message_;
  const mutable_buffer room_;
};

[[gnu::noinline]] void inbound::release_descriptor() noexcept {
  if (origin_.inherited()) return;
  if (id == native_tag_id) {
    const ucp_request_param_t param{};
    forget_request(
        ucp_tag_msg_recv_nbx(home_.worker, this, 0, static_cast<ucp_tag_message_h>(descriptor_), &param));
  } else {
    ucp_am_data_release(home_.worker, descriptor_);
  }
  --home_.count;
  if (now != stage::complete && worker_pin) worker_pin->touch();  // The sender is being told.
}

void inbound::destroy() noexcept {
  if (descriptor_ != nullptr) release_descriptor();
  const std::size_t extra = std::size_t{copied_size_} + header_size_;
  this->~inbound();
  extra <= small ? recycler::deallocate(this, sizeof(inbound) + small)
                 : recycler::deallocate(this, sizeof(inbound) + extra);
}

bool inbound::is_with_sender() const noexcept {
  return is_rendezvous(static_cast<ucp_tag_message_h>(descriptor_)).value_or(size >= rendezvous_threshold);
}

void inbound::fetch(requester& from, job& then) noexcept {
  const ref self(this);
  after_fetch_ = &then;
  now = stage::fetching;
  fetcher* made = nullptr;
  const bool has_room = from.or_fail([&] {
    assign(block(size), size);
    if (offer != 0) {
      (new puller(static_cast<peer_link&>(from), *this))->start();
    } else {
      made = new fetcher(from, *this);
    }
  });
  if (!has_room) end_fetch(from, errc::no_resources);
  if (made == nullptr) return;
  ucp_request_param_t param;
  made->prepare(param);
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  param.memory_type = UCS_MEMORY_TYPE_HOST;
  made->use_memory(param, storage_.bytes());
  void* returned = receive_into(storage_.data(), size, param);
  if (now == stage::fetching) made->track(from, returned);  // Otherwise UCX has called back already.
}

void inbound::end_fetch(requester& from, status outcome) noexcept {
  failure = outcome;
  now = outcome.ok() ? stage::complete : stage::gone;
  if (after_fetch_ != nullptr) from.loop->post(*after_fetch_);
}

void inbound::skip_payload() noexcept {
  release_descriptor();
  descriptor_ = nullptr;
  now = stage::gone;
}

void inbound::assign(block storage, std::size_t length) noexcept {
  storage_ = std::move(storage);
  data = storage_.data();
  size = length;
}

ucs_status_ptr_t inbound::receive_into(void* start, std::size_t count, ucp_request_param_t& param) noexcept {
  now = stage::fetching;
  if (id != native_tag_id) {
    param.cb.recv_am = transfer::on_fetched;
    return ucp_am_recv_data_nbx(home_.worker, take_descriptor(), start, count, &param);
  }
  param.cb.recv = [](void* native, ucs_status_t code, const ucp_tag_recv_info_t* /*found*/, void* self) {
    transfer::on_sent(native, code, self);
  };
  return ucp_tag_msg_recv_nbx(home_.worker, start, count, static_cast<ucp_tag_message_h>(take_descriptor()),
                              &param);
}

void* inbound::take_descriptor() noexcept {
  if (descriptor_ != nullptr) --home_.count;
  return std::exchange(descriptor_, nullptr);
}

}  // namespace coucx::detail
