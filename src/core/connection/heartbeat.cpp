#include "core/connection/heartbeat.hpp"

namespace coucx::detail {
namespace {

class heartbeat final : public attachment, timer {
 public:
  explicit heartbeat(connection& link) : link_(link) { schedule(); }

 private:
  void schedule() { link_.loop->add_timer(*this, clock::now() + std::chrono::seconds(3)); }

  void expire() noexcept override {
    if (link_.is_monitored()) {
      delete this;
      return;
    }
    if (link_.transfers.unsent_control == 0) link_.post_control(empty_frame);
    link_.touch();
    link_.or_fail([this] { schedule(); });
  }
  void on_teardown() noexcept override { delete this; }

  connection& link_;
};

/// A flush, which ends once the transports are connected.
class wire_up_limit final : public owned_send, timer {
 public:
  explicit wire_up_limit(connection& link) : link_(link) {
    link.loop->add_timer(*this, clock::now() + std::chrono::seconds(30));
  }

 private:
  void expire() noexcept override { link_.fail(errc::peer_lost); }

  connection& link_;
};

}  // namespace

void limit_wire_up(connection& link) { link.post_flush(std::make_unique<wire_up_limit>(link)); }

void start_heartbeat(connection& link) { link.attachments.push_back(*new heartbeat(link)); }

}  // namespace coucx::detail
