<?php

namespace BatonTests\Bridges;

use Baton\Mutex;
use BatonTests\Bridges\Support\App;
use BatonTests\Bridges\Support\LaravelApp;
use BatonTests\Bridges\Support\ThinkApp;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function BatonTests\Support\say;
use function BatonTests\Support\scratch;

/** Runs every PHP example of the library's pages. */
final class DocsTest extends TestCase
{
    /** A file that runs the page's examples in order, and returns their output and variables. */
    private static function examples($page)
    {
        preg_match_all('/^```php\n(.*?)^```/ms', file_get_contents(App::ROOT . "/docs/$page.md"), $found);
        $directory = scratch();
        $all = "<?php putenv('REDIS_URL=" . Redis::shared()->url() . "'); ob_start();";
        foreach ($found[1] as $at => $example) {
            file_put_contents("$directory/$at.php", "<?php\n$example");
            $all .= "require '$directory/$at.php';";
        }
        file_put_contents("$directory/all.php", "$all return ['output' => ob_get_clean()] + get_defined_vars();");
        return "$directory/all.php";
    }

    /**
     * @testWith ["frameworks", "alone\nall four at once\nbusy\nsold\n"]
     *           ["symfony", "alone\n"]
     *           ["sessions", ""]
     *           ["flock-driver", "no order changes\n"]
     */
    public function testPagesWithoutAnApplication($page, $output)
    {
        self::needs(is_file(SymfonyTest::AUTOLOAD), 'php-symfony-lock');
        $examples = self::examples($page);
        $ini = ['include_path' => '/usr/share/php', 'auto_prepend_file' => SymfonyTest::AUTOLOAD];
        $ini['session.save_path'] = $ini['sys_temp_dir'] = scratch();
        self::assertSame($output, $this->spawn(fn () => say((require $examples)['output']), $ini)->next());
    }

    /**
     * @testWith ["laravel"]
     *           ["thinkphp"]
     */
    public function testFrameworkPages($page)
    {
        [$app, $examples] = [$page === 'laravel' ? new LaravelApp() : new ThinkApp(), self::examples($page)];
        $app->command('shop:open');
        $guard = (new Mutex("{$app->scope}pay:1"))->acquire();
        self::assertSame([true, 409, 'Paid', 'Bought'], $app->run(function () use ($app, $examples) {
            $sold = (require $examples)['sold'];
            $body = fn ($uri) => trim($app::post($uri, ['goods' => 1], 2)[1], '"');
            return [$sold, $app::post('/orders/1/pay')[0], $body('/orders/2/pay'), $body('/checkout')];
        }));
        $guard->release();
    }

    public function testLaravelJob()
    {
        $examples = self::examples('laravel');
        ($app = new LaravelApp())->command('shop:open');
        self::assertSame(["Restocked\n", ['goods:1']], $app->run(function () use ($examples) {
            require $examples;
            $fake = \Baton::fake();
            ob_start();
            app('queue')->connection('sync')->push(new \Restock());
            return [ob_get_clean(), $fake->locked()];
        }));
    }

    public function testMigrating()
    {
        $examples = self::examples('migrating');
        self::assertSame([70, 'written', 'written'], (new LaravelApp())->run(function () use ($examples) {
            $variables = require $examples;
            return [$variables['balance'], $variables['before'], $variables['after']];
        }));
    }
}
