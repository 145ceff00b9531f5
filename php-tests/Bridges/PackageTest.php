<?php

namespace BatonTests\Bridges;

use BatonTests\Bridges\Support\App;
use BatonTests\Support\Process;
use BatonTests\Support\TestCase;

use function BatonTests\Support\scratch;

/** `composer require baton/baton`, from a git repository of the work tree, with no network. */
final class PackageTest extends TestCase
{
    private static string $repository;

    private static function shell($directory, $script)
    {
        $environment = [
            'COMPOSER_HOME' => scratch(), 'COMPOSER_ALLOW_SUPERUSER' => '1', 'COMPOSER_NO_AUDIT' => '1',
            'GIT_CONFIG_GLOBAL' => '/dev/null',
        ];
        return App::succeed(new Process(['sh', '-ec', "cd \"\$0\"; $script", $directory], false, $environment));
    }

    protected function setUp(): void
    {
        self::needs(shell_exec('command -v composer') && shell_exec('command -v git'), 'composer and git');
        if (!isset(self::$repository)) {
            self::$repository = scratch();
            $copy = 'cp -r .gitattributes composer.json LICENSE Cargo.* build.rs src crates php php-tests stubs ';
            self::shell(App::ROOT, $copy . self::$repository);
            self::shell(self::$repository, 'git init -q; git add .;'
                . ' git -c user.name=test -c user.email=test@example.invalid commit -qm Release; git tag v1.0.0');
        }
    }

    public function testArchiveHasOnlyStubsAndBridges()
    {
        $files = explode("\n", trim(self::shell(self::$repository, 'git archive v1.0.0 | tar t')));
        $top = array_unique(array_map(fn ($file) => explode('/', $file)[0], $files));
        self::assertEqualsCanonicalizing(['LICENSE', 'composer.json', 'php', 'stubs'], $top);
        self::assertContains('php/Laravel/config.php', $files);
    }

    public function testInstallsAloneAndSaysWhenTheExtensionIsMissing()
    {
        $project = scratch();
        $repositories = [['type' => 'vcs', 'url' => self::$repository], ['packagist.org' => false]];
        file_put_contents("$project/composer.json", json_encode(['repositories' => $repositories]));
        // Composer runs on the system's PHP, which may not be the one that the extension was built for.
        $output = self::shell($project, 'env -u PHP_INI_SCAN_DIR composer require -n -o baton/baton');
        self::assertStringNotContainsString('does not comply', $output);
        self::assertSame(["$project/vendor/baton/baton"], glob("$project/vendor/*/*", GLOB_ONLYDIR));

        $run = function ($php, $code) use ($project) {
            $code = "require '$project/vendor/autoload.php'; $code;";
            $process = new Process([...$php, ...Process::flags(), '-r', $code]);
            return [$process->wait(), $process->log()];
        };
        $uses = [
            'echo (new Baton\Locks())->lock("a")->synchronized(fn () => "ok")',
            'echo (new Baton\Mutex(name: "a"))->synchronized(fn () => "ok")',
            'Baton\Monitor::locks(); echo "ok"',
        ];
        foreach ($uses as $code) {
            self::assertSame([0, 'ok'], $run([PHP_BINARY], $code));
            [$status, $output] = $run(App::phpWithoutBaton(), $code);
            self::assertSame(255, $status);
            self::assertMatchesRegularExpression('/baton extension is not loaded .* add "extension=baton"/', $output);
        }
        $fake = 'echo (new Baton\Testing\FakeLocks())->lock("a")->synchronized(fn () => "ok")';
        self::assertSame([0, 'ok'], $run(App::phpWithoutBaton(), $fake));
        $files = "echo (new Baton\Locks(['driver' => 'flock', 'directory' => '$project/locks']))->lock('a')"
            . '->synchronized(fn () => "ok")';
        self::assertSame([0, 'ok'], $run(App::phpWithoutBaton(), $files));
    }

    public function testFlashSaleRunsOnTheInstalledPackage()
    {
        $project = scratch();
        self::shell($project, 'git -C ' . self::$repository . ' archive v1.0.0 | tar x;'
            . ' env -u PHP_INI_SCAN_DIR composer dump-autoload -n --no-dev');
        file_put_contents("$project/stock", 10);
        $buy = <<<'PHP'
            chdir($argv[1]);
            require 'vendor/autoload.php';
            fgets(STDIN);
            for ($buyer = 0; $buyer < 10; $buyer++) {
                (new Baton\Locks())->lock($argv[1])->synchronized(function () {
                    $stock = (int) file_get_contents('stock');
                    usleep(2000);
                    echo $stock > 0 && file_put_contents('stock', $stock - 1) ? 'x' : '';
                });
            }
            PHP;
        $buyers = array_map(fn () => new Process([PHP_BINARY, ...Process::flags(), '-r', $buy, $project]), range(1, 5));
        $sold = array_map(App::succeed(...), array_map(fn ($buyer) => $buyer->tell(), $buyers));
        self::assertSame(str_repeat('x', 10), implode($sold));
    }
}
