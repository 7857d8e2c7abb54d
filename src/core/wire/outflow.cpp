#include "coucx/core/detail/wire/outflow.hpp"

#include "coucx/core/detail/memory/piece_cursor.hpp"
#include "coucx/core/detail/ucx/datatype.hpp"
#include "coucx/core/detail/wire/sending_link.hpp"

namespace coucx::detail {

class outflow_queue::piece final : public transfer, public recycled {
 public:
  piece() noexcept : transfer(nullptr) {}

  void done(status /*outcome*/) noexcept override {
    const std::unique_ptr<piece> self(this);
    if (queue == nullptr) return;
    queue->waiting_ = nullptr;
    queue->on_sent(*this);
    queue->schedule();
  }

  [[nodiscard]] static ucp_datatype_t datatype() noexcept {
    static const ucp_datatype_t shared = [] {
      ucp_generic_dt_ops_t calls{};
      calls.start_pack = [](void* /*context*/, const void* self, std::size_t /*count*/) {
        return const_cast<void*>(self);
      };
      calls.packed_size = [](void* self) { return static_cast<piece*>(self)->size + 1; };
      calls.pack = [](void* self, std::size_t offset, void* to, std::size_t room) {
        return static_cast<piece*>(self)->pack(offset, static_cast<std::byte*>(to), room);
      };
      return make_datatype(calls);
    }();
    return shared;
  }

  outflow_queue* queue = nullptr;
  outflow* source = nullptr;  // Null once that has been stopped.
  piece_frame header;
  std::size_t size = 0;
  status fault;

 private:
  // UCX calls this more than once only if its segments are smaller than we know.
  std::size_t pack(std::size_t offset, std::byte* to, std::size_t room) noexcept {
    const std::size_t count = std::min(room, size - offset);
    if (source != nullptr && fault.ok()) {
      transit_copier copier(*queue->link_.context, source->past_cache_);
      fault = source->read(copier, header.position + offset, {to, count});
    }
    if (count == room) return count;
    to[count] = static_cast<std::byte>(source != nullptr && fault.ok());
    return count + 1;
  }
};

void outflow::start(outflow_queue& queue, std::uint64_t flow, std::size_t size, bool is_bulk) noexcept {
  stop(errc::cancelled);

  past_cache_ = is_bulk && queue.link_.path().same_host;
  queue_ = &queue;
  flow_ = flow;
  size_ = size;
  position_ = turn_began_at_ = 0;
  queue.flows_.push_back(*this);
  queue.schedule();
}

void outflow::stop(status why) noexcept {
  if (!linked()) return;
  unlink();
  if (queue_->waiting_ != nullptr && queue_->waiting_->source == this) queue_->waiting_->source = nullptr;
  sending_link& link = queue_->link_;
  if (why.value() < 0) link.fail(why);  // A device copy has failed, which no errc can say.
  if (link.state().failed() || link.context->origin.inherited()) return;
  link.post_control(piece_frame{.fault = static_cast<std::uint8_t>(why.value()), .flow = flow_});
  link.touch();
}

outflow_queue::outflow_queue(sending_link& link) noexcept : link_(link) {}

outflow_queue::~outflow_queue() = default;

void outflow_queue::schedule() noexcept {
  if (flows_.empty() || waiting_ != nullptr || link_.state().failed()) return;
  link_.worker->ready_outflows.push_back(*this);
  link_.touch();
}

void outflow_queue::pump() noexcept {
  unlink();
  for (std::size_t sent = 0;
       sent < copy_slice && waiting_ == nullptr && !flows_.empty() && link_.state().ok();) {
    outflow& source = flows_.front();
    sent += std::min(source.size_ - source.position_, link_.path().piece_size) + 1024;
    link_.or_fail([&] { send_piece(source); });
  }
  schedule();
}

void outflow_queue::send_piece(outflow& source) {
  if (!spare_) spare_ = std::make_unique<piece>();
  piece& next = *spare_;
  next.queue = this;
  next.source = &source;
  next.header = {.flow = source.flow_, .position = source.position_};
  next.size = std::min(source.size_ - source.position_, link_.path().piece_size);
  next.fault = {};
  ucp_request_param_t param;
  next.prepare(param);
  param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_DATATYPE;
  param.flags = link_.am_flags() | UCP_AM_SEND_FLAG_EAGER;
  param.datatype = piece::datatype();
  void* returned =
      ucp_am_send_nbx(link_.native(), control_am_id, &next.header, sizeof(next.header), &next, 1, &param);
  if (returned == nullptr) {
    on_sent(next);
    return;
  }
  waiting_ = spare_.release();
  if (UCS_PTR_IS_ERR(returned)) link_.fail(link_.explain(UCS_PTR_STATUS(returned)));
  next.track(link_, returned);
}

void outflow_queue::on_sent(piece& sent) noexcept {
  outflow* source = sent.source;
  if (source == nullptr) return;
  source->position_ += sent.size;
  if (sent.fault.failed()) source->stop(sent.fault);
  if (sent.fault.failed() || source->position_ == source->size_) {
    source->unlink();
    source->on_done();
  } else if (source->position_ >= source->turn_began_at_ + copy_slice) {
    source->turn_began_at_ = source->position_;
    flows_.push_back(*source);
  }
}

void outflow_queue::end_all() noexcept {
  unlink();
  if (waiting_ != nullptr) {
    waiting_->source = nullptr;
    std::exchange(waiting_, nullptr)->queue = nullptr;
  }
  while (!flows_.empty()) flows_.pop_front().on_done();
}

}  // namespace coucx::detail
