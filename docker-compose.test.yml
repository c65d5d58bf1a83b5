# Fixture services for the tests in e2e, built with no registry. SBX_FIXTURES
# names a build context with the files that e2e/fixtures/Dockerfile lists.
services:
  origin:
    build: &fixtures
      context: ${SBX_FIXTURES:?the tests in e2e set this}
    command: [origin]
    ports:
      - 127.0.0.1:18080:80
      - 127.0.0.1:18443:443
    networks:
      default:
        aliases: [origin.test]

  # A company's proxy, with a login. Port 3129 speaks TLS.
  proxy:
    build: *fixtures
    command: [proxy]
    environment:
      LOGIN: tester:dummy-password
    ports:
      - 127.0.0.1:13128:3128
      - 127.0.0.1:13129:3129

  registry:
    build: *fixtures
    command: [registry]
    environment:
      LOGIN: tester:dummy-password
    ports:
      - 127.0.0.1:15000:5000
