<?php

// Otherwise /shop/pay would reach the controller without the route's middleware.
return ['url_route_must' => true, 'route_complete_match' => true];
