#pragma once

// The table of operations that ways_test.cpp awaits in every way.

#include <functional>
#include <memory>

#include "harness.hpp"

namespace coucx::testing {

/// Any operation, with its value as text. Starting it and taking its value stay two steps, as they are in a
/// real one, since what happens between them is under test.
class any_operation : public detail::awaitable<any_operation> {
 public:
  template <operation Op, class ToText>
  any_operation(Op op, ToText to_text)
      : held_(std::make_unique<holder<Op, ToText>>(std::move(op), to_text)) {}

  bool start(std::coroutine_handle<> caller, detail::cancel_scope& scope) {
    return held_->start(caller, scope);
  }
  std::string await_resume() { return held_->take(); }
  result<std::string> outcome() {
    return detail::caught([this] { return await_resume(); });
  }

 private:
  struct erased {
    virtual ~erased() = default;
    virtual bool start(std::coroutine_handle<> caller, detail::cancel_scope& scope) = 0;
    virtual std::string take() = 0;
  };

  template <class Op, class ToText>
  struct holder final : erased {
    holder(Op&& work, ToText convert) : op(std::move(work)), to_text(convert) {}
    bool start(std::coroutine_handle<> caller, detail::cancel_scope& scope) override {
      return op.start(caller, scope);
    }
    std::string take() override { return to_text(detail::value_or_monostate(op)); }
    Op op;
    ToText to_text;
  };

  std::unique_ptr<erased> held_;
};

/// One message, and the memory that an operation needs for it.
struct letter {
  letter(std::size_t size, std::uint64_t seed);
  letter(const letter&) = delete;

  const std::string text;
  std::string room;
  const std::array<const_buffer, 2> pieces;
  const std::array<mutable_buffer, 2> rooms;
  const std::size_t offset;  // Its place in the peer's regions.
};

/// Every handle that the operations under test belong to.
struct our_side {
  our_side(event_loop& loop, const context& ucx, endpoint connected, const local_memory& heap,
           const local_memory& allocated);

  endpoint peer;
  channel pipe{peer};
  rpc_client client{peer};
  remote_memory heap_region;
  remote_memory allocated_region;
  buffer_pool pool;
  event flag;
  acceptor door;
};

/// A connection, with everything on it that an operation may need.
struct rig {
  rig(event_loop& driver, const context& shared, endpoint_pair ends);

  event_loop& loop;
  const context& ucx;
  endpoint theirs;
  channel their_pipe{theirs};
  bytes heap;
  local_memory heap_memory;
  local_memory allocated_memory;
  rpc_server server;
  std::vector<pooled_buffer> hoard;  // All of our pool.
  std::vector<endpoint> clients;
  std::unique_ptr<our_side> ours;
  task_group serving;
};

struct table_row {
  const char* name;
  std::size_t size;
  /// Whether it becomes a transfer in flight, so that giving it up may cost the connection.
  bool may_abort;
  /// Makes the operation. Its value is the letter's text if all went well.
  std::function<any_operation(our_side&, letter&)> make;
  /// The peer's part. It gives the text that it found or sent.
  std::function<task<std::string>(rig&, letter&)> counterpart;
};

const std::vector<table_row>& every_operation();

}  // namespace coucx::testing
