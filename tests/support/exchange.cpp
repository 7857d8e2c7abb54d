#include "exchange.hpp"

#include "harness.hpp"

namespace coucx::testing {
namespace {

class exchange {
 public:
  exchange(site& here, endpoint& peer, bool is_server, tag_t tag)
      : here_(here),
        peer_(peer),
        side_(is_server ? 1 : 0),
        tag_(tag),
        pipe_(peer),
        client_(peer, {.channel = 10 + (2 * side_)}),
        server_({.channel = 12 - (2 * side_)}),
        pool_(here.ucx()) {
    server_.handle(0, [](message request) -> task<message> { co_return request; });
  }

  task<> run(std::span<const std::size_t> sizes) {
    co_await when_any(script(sizes), serve());
    co_await peer_.close();
  }

 private:
  /// It ends the script if the connection fails, since a receive on a shared worker would wait for other
  /// peers.
  task<> serve() {
    co_await server_.serve(peer_);
    event never;
    co_await never.wait();
  }

  task<> script(std::span<const std::size_t> sizes) {
    for (const std::size_t size : sizes) {
      ours_ = pattern(size, side_);
      theirs_ = pattern(size, 1 - side_);
      room_.resize(size);
      co_await trade_messages();
      co_await trade_into_lists();
      co_await trade_on_channels();
      for (const bool allocated : {false, true}) co_await access(allocated);
    }
  }

  static void check(const_buffer got, const bytes& wanted, const char* what) {
    if (!same(got, wanted)) throw std::logic_error(std::string("wrong bytes in ") + what);
  }

  task<> trade_messages() {
    const std::array<const_buffer, 2> halves{std::span(ours_).first(ours_.size() / 2),
                                             std::span(ours_).subspan(ours_.size() / 2)};
    co_await when_all(peer_.tag_send(ours_, tag_), here_.tag_recv(peer_, room_, tag_));
    check(room_, theirs_, "a tag");
    const auto tagged =
        co_await when_all(peer_.tag_send_sync(ours_, tag_), here_.tag_recv_message(peer_, tag_));
    check(std::get<1>(tagged).data, theirs_, "a synchronous tag");
    std::ranges::fill(room_, std::byte());
    co_await when_all(peer_.stream_send(halves), peer_.stream_recv_exactly(room_));
    check(room_, theirs_, "the stream");
    const auto header = std::span(ours_).first(std::min(ours_.size(), peer_.max_am_header()));
    const auto active = co_await when_all(peer_.am_send(1, header, halves), peer_.am_recv(1));
    check(std::get<1>(active).payload(), theirs_, "an active message");
  }

  task<> receive_tag(std::span<const mutable_buffer> pieces) {
    if (worker* shared = here_.shared()) {
      co_await shared->tag_recv(pieces, tag_);
    } else {
      co_await peer_.tag_recv(pieces, tag_);
    }
  }

  task<> receive_active(std::span<const mutable_buffer> pieces) {
    auto active = co_await peer_.am_recv_header(1);
    co_await active.fetch(pieces);
  }

  task<> trade_into_lists() {
    const std::array<mutable_buffer, 2> halves{std::span(room_).first(room_.size() / 2),
                                               std::span(room_).subspan(room_.size() / 2)};
    std::ranges::fill(room_, std::byte());
    co_await when_all(receive_tag(halves), peer_.tag_send(ours_, tag_));
    check(room_, theirs_, "a tag in pieces");
    std::ranges::fill(room_, std::byte());
    co_await when_all(receive_active(halves), peer_.am_send(1, {}, ours_));
    check(room_, theirs_, "an active message in pieces");
  }

  task<> trade_on_channels() {
    const auto plain = co_await when_all(pipe_.send(ours_), pipe_.recv());
    check(std::get<1>(plain), theirs_, "a channel");
    auto pooled = co_await pool_.acquire(ours_.size());
    std::ranges::copy(ours_, pooled.data());
    const auto lent = co_await when_all(pipe_.send(std::move(pooled)), pipe_.recv());
    check(std::get<1>(lent), theirs_, "a pooled message");
    pooled = co_await pool_.acquire(ours_.size());
    std::ranges::copy(ours_, pooled.data());
    const auto in_place = co_await when_all(pipe_.lend(std::move(pooled)), pipe_.recv());
    check(std::get<1>(in_place), theirs_, "a lent message");
    const auto reply = co_await with_timeout(60s, client_.call(0, ours_));
    check(reply, ours_, "a reply");
  }

  task<> access(bool allocated) {
    bytes heap(8 + ours_.size());
    const auto memory =
        allocated ? local_memory::allocate(here_.ucx(), heap.size()) : local_memory(here_.ucx(), heap);
    const auto described = memory.descriptor().serialise();
    const auto traded = co_await when_all(pipe_.send(described), pipe_.recv());
    const remote_memory remote(peer_, memory_descriptor::parse(std::get<1>(traded)));
    std::ranges::fill(room_, std::byte());
    co_await peer_.put(ours_, remote, 8);
    peer_.fence();
    co_await peer_.get(room_, remote, 8);
    check(room_, ours_, "a get");
    const std::array<read_block, 2> blocks{
        {{std::span(room_).subspan(1), remote, 9}, {std::span(room_).first(1), remote, 8}}};
    std::ranges::fill(room_, std::byte());
    co_await peer_.get(blocks);
    check(room_, ours_, "a list");
    co_await peer_.atomic_add(remote, 0, 1);
    co_await peer_.flush();
    co_await pipe_.flush();
    co_await when_all(pipe_.send({}), pipe_.recv());
    check(memory.bytes().subspan(8), theirs_, "a put");
  }

  site& here_;
  endpoint& peer_;
  unsigned side_;
  tag_t tag_;
  channel pipe_;
  rpc_client client_;
  rpc_server server_;
  buffer_pool pool_;
  bytes ours_;
  bytes theirs_;
  bytes room_;
};

}  // namespace

task<> exchange_everything(site& here, endpoint peer, bool is_server, std::span<const std::size_t> sizes,
                           tag_t tag) {
  exchange both_ways(here, peer, is_server, tag);
  co_await both_ways.run(sizes);
}

}  // namespace coucx::testing
