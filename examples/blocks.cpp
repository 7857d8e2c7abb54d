#include <coucx/coucx.hpp>
#include <iostream>
#include <numeric>

constexpr std::size_t block = 4096;
constexpr coucx::tag_t pulled = 1;

coucx::task<> pull(coucx::event_loop& loop, coucx::context& ucx) {
  coucx::acceptor acceptor(loop, ucx, "127.0.0.1", 0);
  auto [reader, owner] =
      co_await coucx::when_all(coucx::connect(loop, ucx, "127.0.0.1", acceptor.port()), acceptor.accept());
  std::vector<unsigned char> pages(4000 * block);
  for (std::size_t i = 0; i < pages.size(); ++i) pages[i] = static_cast<unsigned char>(i / block);
  const auto& published = pages;
  const coucx::local_memory cache(ucx, published, coucx::access::read);
  const coucx::remote_memory remote(reader, cache.descriptor());

  /// [pull]
  std::vector<unsigned char> mine(2000 * block);
  std::vector<coucx::read_block> blocks;  // Any range will do, so a view gives indices or strides.
  blocks.reserve(2000);
  for (std::size_t i = 0; i < 2000; ++i)
    blocks.push_back({std::span(mine).subspan(i * block, block), remote, 2 * i * block});
  co_await reader.get_notify(blocks, pulled);  // Also get(blocks), and put and put_notify with write_block.
  /// [pull]
  co_await owner.tag_recv_message(pulled);

  std::size_t right = 0;
  for (std::size_t i = 0; i < 2000; ++i) right += mine[i * block] == pages[2 * i * block];
  std::cout << right << " blocks are right\n";
}

int main() {
  coucx::event_loop loop;
  coucx::context ucx;
  loop.run(pull(loop, ucx));
}
