<?php

namespace BatonTests\Bridges\Support;

use BatonTests\Support\MariaDb;
use BatonTests\Support\Postgres;
use BatonTests\Support\Redis;
use Illuminate\Auth\AuthServiceProvider;
use Illuminate\Auth\GenericUser;
use Illuminate\Auth\Middleware\Authenticate;
use Illuminate\Contracts\Http\Kernel;
use Illuminate\Http\Request;
use Illuminate\Support\Facades\Auth;
use Illuminate\Support\Facades\DB;
use Illuminate\Support\Facades\Route;
use PHPUnit\Framework\Assert;

/** On Debian's Laravel, or on the one whose autoloader LARAVEL_AUTOLOAD names. */
final class LaravelApp extends App
{
    public function __construct(array $baton = [])
    {
        $framework = getenv('LARAVEL_AUTOLOAD') ?: '/usr/share/php/Illuminate/autoload.php';
        is_file($framework) || Assert::markTestSkipped('Needs php-laravel-framework, or LARAVEL_AUTOLOAD');
        parent::__construct('laravel-shop', $framework, 'App', 'artisan');
        $this->configure('baton', $baton + ['driver' => 'local']);
        $this->configure('queue', [
            'default' => 'redis',
            'connections' => [
                'redis' => ['driver' => 'redis', 'connection' => 'default', 'queue' => 'default', 'retry_after' => 90],
                'sync' => ['driver' => 'sync'],
            ],
            'failed' => ['driver' => 'null'],
        ]);
        $this->connect(Redis::shared());
        $this->write('storage/shop.sqlite', '');
        $this->write('storage/shop.log', '');
    }

    /** As Laravel is shipped: locks in database 0, the cache in 1, and a prefix on both. */
    public function connect(Redis $redis, array $options = [])
    {
        $server = ['url' => null, 'host' => '127.0.0.1', 'port' => $redis->port, 'password' => null];
        $this->configure('database', ['redis' => [
            'client' => extension_loaded('redis') ? 'phpredis' : 'predis',
            'options' => $options + ['cluster' => 'redis', 'prefix' => $this->scope],
            'default' => $server + ['database' => 0],
            'cache' => $server + ['database' => 1],
        ]]);
        $store = ['driver' => 'redis', 'connection' => 'cache', 'lock_connection' => 'default'];
        return $this->configure('cache', ['default' => 'redis', 'prefix' => 'cache', 'stores' => ['redis' => $store]]);
    }

    public function useRedis(Redis $redis)
    {
        return $this->connect($redis)->configure('baton', ['driver' => 'redis']);
    }

    public function cacheOn(Redis $redis)
    {
        return $this->connect($redis);
    }

    public function useDatabase(MariaDb|Postgres $server)
    {
        $connection = $server instanceof MariaDb
            ? ['driver' => 'mysql', 'unix_socket' => $server->socket, 'database' => 'test', 'username' => 'root']
            : ['driver' => 'pgsql', 'host' => $server->directory, 'database' => 'postgres', 'username' => 'shop'];
        $connection['port'] = $server->port;
        return $this->configure('database', ['default' => 'server', 'connections' => ['server' => $connection]]);
    }

    public static function sql($statement)
    {
        return current((array) (DB::select($statement)[0] ?? [null]));
    }

    public static function route($uri, \Closure $action, $lock = null)
    {
        Route::post($uri, $action)->middleware($lock === null ? [] : "baton:$lock");
    }

    public function log()
    {
        return file_get_contents("$this->directory/storage/shop.log");
    }

    /** In the application: the status, the body and Retry-After. */
    public static function post($uri, array $form = [], $user = null)
    {
        app()->register(AuthServiceProvider::class);
        app('router')->aliasMiddleware('auth', Authenticate::class);
        config(['auth.defaults.guard' => 'web', 'auth.guards.web.driver' => 'given']);
        Auth::viaRequest('given', fn () => $user === null ? null : new GenericUser(['id' => $user]));
        Auth::forgetGuards();
        $request = Request::create($uri, 'POST', $form, server: ['HTTP_ACCEPT' => 'text/json']);
        $response = app(Kernel::class)->handle($request);
        return [$response->getStatusCode(), $response->getContent(), $response->headers->get('Retry-After')];
    }

    protected function boot()
    {
        return "(fn () => require '$this->directory/bootstrap/app.php')()"
            . '->make(\Illuminate\Contracts\Console\Kernel::class)->bootstrap();';
    }
}
