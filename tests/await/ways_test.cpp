// Every operation in every situation, awaited from every kind of caller.

#include <asio/io_context.hpp>
#include <coucx/interop/asio.hpp>
#include <coucx/interop/libuv.hpp>
#include <list>

#include "foreign.hpp"
#include "operations.hpp"

namespace coucx::testing {
namespace {

using on_end = std::function<void(result<std::string>)>;

/// A kind of caller: it starts operations, and runs the loop in its own way.
class caller {
 public:
  explicit caller(event_loop& loop) : loop_(loop) {}
  virtual ~caller() = default;

  virtual void start(any_operation op, on_end done) = 0;
  /// Runs the loop until `op` has ended.
  virtual void run(task<> op) { loop_.run(std::move(op)); }

 protected:
  event_loop& loop_;
};

class task_caller final : public caller {
 public:
  using caller::caller;
  void start(any_operation op, on_end done) override { tasks_.spawn(await(std::move(op), std::move(done))); }

 private:
  static task<> await(any_operation op, on_end done) { done(co_await as_result(std::move(op))); }
  task_group tasks_;
};

class foreign_caller final : public caller {
 public:
  using caller::caller;
  void start(any_operation op, on_end done) override {
    frames_.push_back(await(std::move(op), std::move(done)));
  }

 private:
  static foreign await(any_operation op, on_end done) { done(co_await as_result(std::move(op))); }
  std::list<foreign> frames_;
};

class asio_caller final : public caller {
 public:
  using caller::caller;
  void start(any_operation op, on_end done) override {
    driver_.async(std::move(op), [done](const std::exception_ptr& failure, std::string text) {
      done(detail::caught([&] {
        if (failure) std::rethrow_exception(failure);
        return text;
      }));
    });
  }
  void run(task<> op) override {
    bool ended = false;
    driver_.async(std::move(op), [&](const std::exception_ptr& /*failure*/) { ended = true; });
    while (!ended) io_.run_one();
  }

 private:
  asio::io_context io_;
  asio_driver driver_{io_.get_executor(), loop_};
};

class libuv_caller final : public caller {
 public:
  explicit libuv_caller(event_loop& loop) : caller(loop) {
    uv_loop_init(&host_);
    driver_.emplace(&host_, loop);
  }
  ~libuv_caller() override {
    driver_.reset();
    uv_run(&host_, UV_RUN_DEFAULT);
    uv_loop_close(&host_);
  }
  void start(any_operation op, on_end done) override { loop_.spawn(std::move(op), std::move(done)); }
  void run(task<> op) override {
    bool ended = false;
    loop_.spawn(std::move(op), [&](result<> /*outcome*/) { ended = true; });
    while (!ended) uv_run(&host_, UV_RUN_ONCE);
  }

 private:
  uv_loop_t host_{};
  std::optional<uv_driver> driver_;
};

task<> wait_a_while() { co_await sleep_for(3ms); }

task<> fail_when_cancelled() {
  [[maybe_unused]] const auto cancelled = co_await as_result(sleep_for(1h));
  throw error(errc::closed, "a rival that fails in the same turn");
}

/// Two awaits of one operation, each with its own letter, and the peer's part of each.
class trial {
 public:
  trial(const table_row& row, rig& on, caller& from)
      : row_(row), on_(on), from_(from), letters_{{{row.size, 0}, {row.size, 1}}} {
    // A put starts from blank memory, and a get or an atomic finds its letter there.
    for (const letter& each : letters_) {
      for (const local_memory* memory : {&on.heap_memory, &on.allocated_memory}) {
        const std::string& contents = row.name == "put"sv ? each.room : each.text;
        std::memcpy(memory->data() + each.offset, contents.data(), contents.size());
      }
    }
  }

  /// The peer has done its part, so that the operation completes inline if it can.
  void ready() {
    for (std::size_t i = 0; i < 2; ++i) {
      serve(i);
      from_.run(wait_a_while());
    }
    start(0, make(0));
    start(1, make(1));
    expect_both_delivered();
  }

  void ready_for_one() {
    serve(0);
    from_.run(wait_a_while());
    start(0, make(0));
    start(1, make(1));
    from_.run(wait_a_while());
    serve(1);
    expect_both_delivered();
  }

  void suspended() {
    start(0, make(0));
    start(1, make(1));
    from_.run(wait_a_while());
    serve(0);
    serve(1);
    expect_both_delivered();
  }

  void cancelled() { give_up({with_timeout(0s, make(0)), std::identity()}, errc::timed_out); }

  void losing_a_race() {
    const auto value = [](auto got) {
      if (!std::get<0>(got)) throw error(errc::cancelled, "the loser");
      return *std::get<0>(got);
    };
    give_up({when_any(make(0), checkpoint()), value}, errc::cancelled);
  }

  void winning_beside_a_failure() {
    const auto value = [](auto got) { return std::get<1>(got).value(); };
    for (std::size_t i = 0; i < 2; ++i) {
      start(i, {when_any(fail_when_cancelled(), make(i)), value});
      serve(i);
    }
    expect_both_delivered();
  }

  /// The first to end destroys every handle, while the other is queued to resume or still waits.
  void handles_dropped() {
    for (std::size_t i = 0; i < 2; ++i) {
      if (!on_.ours) return;
      from_.start(make(i), [this, i](result<std::string> got) {
        got_.at(i).emplace(std::move(got));
        on_.ours.reset();
      });
    }
    serve(0);
    serve(1);
    wait_until([this] { return got_[0] && got_[1]; });
    EXPECT_TRUE(succeeded(0) || succeeded(1));
    for (std::size_t i = 0; i < 2; ++i) EXPECT_TRUE(succeeded(i) || error_of(i) == errc::cancelled) << i;
  }

  /// A coroutine that awaits the operation is destroyed.
  void destroyed() {
    task_group().spawn(as_result(make(0)),
                       [this](result<std::string> got) { got_[0].emplace(std::move(got)); });
    if (row_.may_abort) return;
    if (!got_[0]) start(0, make(0));
    carry_on();
  }

 private:
  any_operation make(std::size_t i) { return row_.make(*on_.ours, letters_.at(i)); }

  void start(std::size_t i, any_operation op) {
    got_.at(i).reset();
    from_.start(std::move(op), [this, i](result<std::string> got) { got_.at(i).emplace(std::move(got)); });
  }

  void serve(std::size_t i) {
    peers_.spawn(as_result(row_.counterpart(on_, letters_.at(i))), [this, i](result<std::string> seen) {
      seen_.at(i) = seen ? *seen : seen.error().message();
    });
  }

  void wait_until(const std::function<bool()>& holds) {
    const auto deadline = clock::now() + 30s;
    from_.run(eventually([&] { return holds() || clock::now() > deadline; }));
    ASSERT_TRUE(holds()) << "it hangs";
  }

  [[nodiscard]] std::error_code error_of(std::size_t i) const {
    return got_.at(i) ? got_.at(i)->error() : std::make_error_code(std::errc::operation_in_progress);
  }
  [[nodiscard]] bool succeeded(std::size_t i) const {
    return !error_of(i) && **got_.at(i) == letters_.at(i).text;
  }

  void expect_both_delivered() {
    wait_until([this] { return got_[0] && got_[1] && peers_.empty(); });
    for (std::size_t i = 0; i < 2; ++i) {
      EXPECT_TRUE(succeeded(i)) << i << ": " << error_of(i).message();
      EXPECT_TRUE(seen_.at(i) == letters_.at(i).text) << i << ": the peer saw something else";
    }
  }

  /// An operation that is given up either succeeds, or has no effect, or costs the connection.
  void give_up(any_operation doomed, errc code) {
    start(0, std::move(doomed));
    wait_until([this] { return got_[0].has_value(); });
    if (error_of(0)) EXPECT_EQ(error_of(0), code);
    if (on_.ours->peer.error()) {
      EXPECT_TRUE(row_.may_abort) << on_.ours->peer.error().message();
      return;
    }
    if (error_of(0)) start(0, make(0));
    carry_on();
  }

  void carry_on() {
    start(1, make(1));
    serve(0);
    serve(1);
    expect_both_delivered();
  }

  const table_row& row_;
  rig& on_;
  caller& from_;
  std::array<letter, 2> letters_;
  std::array<std::optional<result<std::string>>, 2> got_;
  std::array<std::string, 2> seen_;
  task_group peers_;
};

struct awaiting : transport_test {
  template <class Caller>
  void from(void (trial::*situation)(), const char* kind) {
    SCOPED_TRACE(kind);
    std::optional<rig> on;
    for (const table_row& row : every_operation()) {
      SCOPED_TRACE(std::string(row.name) + " of " + std::to_string(row.size));
      const bool spoilt = on && (!on->ours || on->ours->peer.error() || on->theirs.error());
      if (!on || spoilt || situation == &trial::destroyed)
        on.emplace(loop, hasty, run(connected(hasty, hasty)));
      Caller awaiter(loop);
      trial attempt(row, *on, awaiter);
      (attempt.*situation)();
      if (HasFailure()) return;
    }
  }

  void from_every_caller(void (trial::*situation)()) {
    from<task_caller>(situation, "from a task");
    from<foreign_caller>(situation, "from a foreign coroutine");
    from<asio_caller>(situation, "from Asio");
    from<libuv_caller>(situation, "from libuv");
  }

  const context hasty{config_for(GetParam()), {.cancel_grace = 5ms}};
};

OVER_EACH_TRANSPORT(awaiting);

TEST_P(awaiting, ready) { from_every_caller(&trial::ready); }
TEST_P(awaiting, ready_for_one_of_two) { from_every_caller(&trial::ready_for_one); }
TEST_P(awaiting, suspended) { from_every_caller(&trial::suspended); }
TEST_P(awaiting, cancelled) { from_every_caller(&trial::cancelled); }
TEST_P(awaiting, losing_a_race) { from_every_caller(&trial::losing_a_race); }
TEST_P(awaiting, winning_beside_a_failure) { from_every_caller(&trial::winning_beside_a_failure); }
TEST_P(awaiting, handles_dropped_in_the_same_turn) { from_every_caller(&trial::handles_dropped); }
TEST_P(awaiting, destroyed_in_mid_await) { from<task_caller>(&trial::destroyed, "from a task"); }

}  // namespace
}  // namespace coucx::testing
