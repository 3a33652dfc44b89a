// An HTTP/2 server and its client, with one stream at a time and then with eight. It prints the ports.
const http2 = require('http2');

async function scene(name, streams, requests) {
  let served = 0;
  const server = http2.createServer((_, reply) => setTimeout(() => reply.end('ok'), 2 + ++served * 7 % 19));
  await new Promise(done => server.listen(0, '127.0.0.1', done));
  const client = http2.connect(`http://127.0.0.1:${server.address().port}`);
  await Promise.all(Array.from({ length: streams }, async () => {
    for (let i = 0; i < requests; i++) await new Promise(done => client.request().resume().on('end', done));
  }));
  console.log(name, server.address().port);
  client.close();
  server.close();
}

scene('single', 1, 30).then(() => scene('multiplexed', 8, 40));
