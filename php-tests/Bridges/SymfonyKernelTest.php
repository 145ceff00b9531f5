<?php

namespace BatonTests\Bridges;

use Baton\RedisMutex;
use BatonTests\Bridges\Support\App;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;
use Symfony\Bundle\FrameworkBundle\FrameworkBundle;
use Symfony\Component\Config\Loader\LoaderInterface;
use Symfony\Component\HttpKernel\Kernel;
use Symfony\Component\Lock\LockFactory;

use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;

/** Boots Symfony with the YAML of the docs. */
final class SymfonyKernelTest extends TestCase
{
    /**
     * @testWith [0, "BatonStore"]
     *           [1, "LeaseStore"]
     */
    public function testInjectedFactoryLocksWithBaton($example, $store)
    {
        $libraries = ['Bundle/FrameworkBundle', 'Component/Yaml', 'Component/Lock'];
        $autoloaders = array_map(fn ($it) => "/usr/share/php/Symfony/$it/autoload.php", $libraries);
        self::needs(array_filter($autoloaders, 'is_file') === $autoloaders, "Symfony's framework, YAML and Lock");
        preg_match_all('/^```yaml\n(.*?)^```/ms', file_get_contents(App::ROOT . '/docs/symfony.md'), $found);
        self::assertStringContainsString($store, $yaml = $found[1][$example]);
        [$directory, $redis] = [scratch(), new Redis()];
        $injected = sprintf("shop: { class: ArrayObject, public: true, arguments: [['@%s']] }", LockFactory::class);
        file_put_contents("$directory/framework.yaml", "$yaml    $injected\n");
        $dsn = "redis://127.0.0.1:$redis->port?dbindex=2&lazy=1";
        $app = $this->spawn(function () use ($autoloaders, $directory, $dsn) {
            error_reporting(E_ALL & ~E_DEPRECATED);
            array_map(fn ($file) => require_once $file, $autoloaders);
            [$_ENV['LOCK_DSN'], $_ENV['SHOP']] = [$dsn, $directory];
            $kernel = new class ('prod', false) extends Kernel {
                public function registerBundles(): iterable
                {
                    return [new FrameworkBundle()];
                }

                public function registerContainerConfiguration(LoaderInterface $loader): void
                {
                    $loader->load($this->getProjectDir() . '/framework.yaml');
                }

                public function getProjectDir(): string
                {
                    return $_ENV['SHOP'];
                }
            };
            $kernel->boot();
            say(($lock = $kernel->getContainer()->get('shop')[0]->createLock('a'))->acquire());
            hear();
            say($lock->release());
        }, ['include_path' => '/usr/share/php']);
        $native = new RedisMutex("redis://127.0.0.1:$redis->port/2", 'a');
        self::assertSame([true, false], [$app->next(), isFree($native)]);
        $app->tell()->next();
        self::assertTrue(isFree($native));
    }
}
