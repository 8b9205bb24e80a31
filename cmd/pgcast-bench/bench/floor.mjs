// The floor of the benchmark: a relay that promises nothing. It reads no stored message, checks no
// token and has no care for slow clients. A client sends the name of its topic, and a notification
// is a topic, a space and a payload.

const server = Bun.serve({
  hostname: '127.0.0.1',
  port: Number(Bun.env.PORT),
  fetch: (request, server) => (server.upgrade(request) ? undefined : new Response(null, { status: listening ? 200 : 503 })),
  websocket: {
    message(socket, topic) {
      socket.subscribe(String(topic))
      socket.send('joined')
    },
  },
})

let listening = false
await Bun.sql.listen('relay', (notification) => {
  const space = notification.indexOf(' ')
  server.publish(notification.slice(0, space), notification.slice(space + 1))
})
listening = true
